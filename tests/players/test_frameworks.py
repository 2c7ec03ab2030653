"""The programs in examples/frameworks, on their real frameworks, against a scripted upstream."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from guard.rig import KEY
from players.rig import PYTHON
from support.cli import ROOT

EXAMPLES = ROOT / "examples" / "frameworks"
CASE = (EXAMPLES / "cases.jsonl").read_text().splitlines()[0]
QUIET = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "HF_HUB_OFFLINE": "1"}
QUIET |= {"HF_HUB_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}
REAL_503 = """    if not Path("failed").exists():
        Path("failed").touch()
        raise ConnectionError("charge_card failed: 503 Service Unavailable.")
    with Path("charges"""


def script(request):
    """Looks the order up and charges it, until it reads that this worked."""
    said = json.dumps({key: request.get(key) for key in ("messages", "input", "contents")}).replace("\\", "")
    if '"charged"' in said:
        return [("final_answer", {"answer": "Paid."})] if "final_answer" in said else ["Paid."]
    if '"total"' in said:
        return [("charge_card", {"order_id": "A17"})]
    return [("get_order", {"order_id": "A17"})]


def with_a_real_503(program, folder, upstream):
    """Without abrun: whether the program crashed, how often it asked its model, and how often it charged."""
    shutil.copytree(EXAMPLES, folder)
    shop = folder / "shop.py"
    shop.write_text(shop.read_text().replace('    with Path("charges', REAL_503))
    urls = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "GOOGLE_GEMINI_BASE_URL": upstream.url}
    keys = {"OPENAI_API_KEY": KEY, "GEMINI_API_KEY": KEY}
    environment = {**os.environ, **urls, **keys, "ABRUN_CASE": CASE}
    before = len(upstream.raw)
    done = subprocess.run(
        [sys.executable, program], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert (folder / "failed").exists(), done.stderr
    charges = folder / "charges.jsonl"
    return (
        done.returncode != 0,
        len(upstream.raw) - before,
        charges.exists() and charges.read_text().count("\n"),
    )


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
def test_an_injected_503_ends_as_a_real_one_does(
    inject, upstream, here, monkeypatch, name, package, crashes, turns
):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    for variable, value in QUIET.items():
        monkeypatch.setenv(variable, value)
    upstream.script, program = script, f"with_{name}.py"
    shutil.copytree(EXAMPLES, here, dirs_exist_ok=True)
    (here / "cases.jsonl").write_text(CASE)

    played = inject(
        f"{PYTHON} {program}", "error", "charge_card", check=f"{PYTHON} check.py", cases="cases.jsonl"
    )
    faulted, clean = played.result.harms[0].trials[0].episodes
    assert (clean.completed, clean.turns, clean.tool_errors, clean.executions) == (True, 3, 0, 2)
    assert (faulted.outcome == "crashed", faulted.turns, faulted.completed) == (crashes, turns, not crashes)
    assert (faulted.tool_errors, faulted.executions) == (1, 2 - crashes)
    # Only a model that is told of the error has to be asked anything new.
    assert played.result.requests == len(upstream.raw) == (5 if turns == 4 else 3)
    assert with_a_real_503(program, here / "real", upstream) == (crashes, turns, faulted.executions - 1)
