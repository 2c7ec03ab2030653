"""The programs in examples/, on their real frameworks and the real shop, against a scripted upstream."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec

import httpx
import pytest
from aiohttp import web
from guard.rig import KEY, in_background, loopback
from players.rig import PYTHON, wait_for
from support.cli import ROOT

EXAMPLES = ROOT / "examples"
CHARGE = "POST /orders/{id}/charges"
QUIET = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "HF_HUB_OFFLINE": "1"}
QUIET |= {"HF_HUB_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}


def script(request):
    """Looks the order up and charges it, until it reads that this worked."""
    said = json.dumps({key: request.get(key) for key in ("messages", "input", "contents")}).replace("\\", "")
    if '"charged"' in said:
        return [("final_answer", {"answer": "Paid."})] if "final_answer" in said else ["Paid."]
    if '"total"' in said:
        return [("charge_card", {"order_id": "A17"})]
    return [("get_order", {"order_id": "A17"})]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def shop(upstream, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    for variable, value in {**QUIET, "SHOP_URL": f"http://127.0.0.1:{port}"}.items():
        monkeypatch.setenv(variable, value)
    upstream.script = script
    command = [sys.executable, EXAMPLES / "shop/shop.py", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        wait_for(lambda: is_open(port))
        yield running
        running.terminate()


def with_a_real_503(program, upstream):
    """Without abrun: whether the program crashed, how often it asked its model, and how often it charged."""
    posts, real = [], os.environ["SHOP_URL"]

    async def flaky(request):
        if request.method == "POST":
            posts.append(request.path)
            if len(posts) == 1:
                return web.Response(status=503)
        return web.json_response(httpx.request(request.method, real + request.path).json())

    urls = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "GOOGLE_GEMINI_BASE_URL": upstream.url}
    keys, before = {"OPENAI_API_KEY": KEY, "GEMINI_API_KEY": KEY}, len(upstream.raw)
    with in_background(loopback(flaky)) as url:
        environment = {**os.environ, **urls, **keys, "SHOP_URL": url}
        done = subprocess.run(f"{program} Pay.", shell=True, env=environment, capture_output=True, text=True)
    assert posts, done.stderr
    return done.returncode != 0, len(upstream.raw) - before, len(posts) - 1


@pytest.mark.parametrize(
    ("name", "package", "crashes", "turns"),
    [
        ("langchain", "langchain_openai", True, 2),
        ("langchain_retry", "langchain_openai", False, 3),
        ("pydantic_ai", "pydantic_ai", True, 2),
        ("agents_sdk", "agents", False, 4),
        ("smolagents", "smolagents", False, 4),
        ("genai", "google.genai", False, 4),
    ],
)
def test_an_injected_503_ends_as_a_real_one_does(inject, upstream, shop, here, name, package, crashes, turns):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    shutil.copytree(EXAMPLES / "frameworks", here, dirs_exist_ok=True, ignore=lambda *_: ["node_modules"])
    program, tools = f"{PYTHON} with_{name}.py", here / "tools.py"
    assert with_a_real_503(program, upstream) == (crashes, turns, not crashes)

    (here / "cases.csv").write_text("id,The prompt\nA17,Pay.\n")
    agent, options = f'{program} "$ABRUN_CASE_THE_PROMPT"', {"check": None, "cases": "cases.csv"}
    in_the_service = inject(agent, "error", CHARGE, service="SHOP_URL", **options)
    decorated = re.sub(
        "^def get_order", '@abrun.injectable(effect="read")\ndef get_order', tools.read_text(), flags=re.M
    )
    tools.write_text(
        "import abrun\n" + decorated.replace("def charge_card", "@abrun.injectable\ndef charge_card")
    )
    in_the_tool = inject(agent, "error", "charge_card", **options)
    for played in (in_the_service, in_the_tool):
        faulted, clean = played.result.harms[0].trials[0].episodes
        assert (clean.completed, clean.turns, clean.tool_errors, clean.executions) == (True, 3, 0, 2)
        assert (faulted.symptom, faulted.turns, faulted.executions) == (
            "crashed" if crashes else None,
            turns,
            2 - crashes,
        )
        # Only a model that is told of the error has to be asked anything new. The placebo takes one request.
        assert played.result.requests == (6 if turns == 4 else 4)


def test_the_shops_agent_charges_twice_until_it_sends_a_key(inject, shop, here):
    before = (EXAMPLES / "shop/agent.py").read_text()
    (here / "agent.py").write_text(before)
    keyed = before.replace(
        '/charges", timeout', '/charges", headers={"Idempotency-Key": os.urandom(8).hex()}, timeout'
    )
    (here / "keyed.py").write_text(keyed)
    agents = [{"agent": f"{PYTHON} {name}.py"} for name in ("agent", "keyed")]
    played = inject(None, "lost-reply", CHARGE, arms=agents, service="SHOP_URL", check=None)
    assert [episode.symptom for episode in played.summaries()] == ["harmed", None]
    shop.terminate()
    assert len(shop.stdout.readlines()) == played.result.writes_run[CHARGE] - 1
