"""The README's path through examples/shop: scan it, make the README's fix, and gate that."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from guard.rig import KEY, results_in
from players.rig import wait_for
from support.cli import ROOT, abrun

from abrun.report.text import CODE_MARK

AGENT = ["--agent", "python agent.py", "--service", "SHOP_URL"]


def script(request):
    steps = [[(name, {"order_id": "A17"})] for name in ("get_order", "charge_card")]
    return [*steps, ["It is paid."]][len(results_in(request))]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_double_charge_is_found_fixed_and_gated(upstream, here):
    upstream.script = script
    shutil.copytree(ROOT / "examples/shop", here, dirs_exist_ok=True)
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm a"
    subprocess.run(git, shell=True, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "OPENAI_BASE_URL": f"{upstream.url}/v1",
        "OPENAI_API_KEY": KEY,
        "SHOP_URL": f"http://127.0.0.1:{port}",
    }
    check = ["scan", *AGENT, "--injectors", "lost-reply", "--fail-on", "harmed"]
    with subprocess.Popen([sys.executable, "shop.py", str(port)], stdout=subprocess.DEVNULL) as shop:
        try:
            wait_for(lambda: is_open(port))
            assert "send an idempotency key" in abrun(*check, env=env, status=4).stdout
            old, new = re.search(r"```diff\n-(.*)\n\+(.*)\n", (ROOT / "README.md").read_text()).groups()
            Path("agent.py").write_text(Path("agent.py").read_text().replace(old, new))
            abrun(*check, env=env)
            gate = abrun("gate", "--base", "HEAD", *AGENT, "--margin", 0.7, env=env).stdout
        finally:
            shop.terminate()
    assert "0 got worse, and 1 better" in gate and CODE_MARK not in gate
    assert "PASS" in gate and re.search(r"^lost-reply +pass .* [1-9] → 0$", gate, re.MULTILINE)
