"""The record of a user's program: its replay, its secrets, and its clocks and ids."""

import asyncio
import json
import shlex
import sys
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web
from guard.rig import GET, Upstream, in_background, results_in, serving
from players.shop import listening
from support.runs import all_text, edit

import abrun
from abrun import Experiment, Limits, UsageError
from abrun.launch import Source
from abrun.record.store import RunFolder
from abrun.replaying.with_code import rerun

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="--agent needs POSIX")
PYTHON = shlex.quote(sys.executable)
AGENT = """
import json, os, time, urllib.request, uuid

ticket = str(uuid.uuid4())
schema = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in ("get_order", "refund")]
messages = [{"role": "user", "content": "Refund order A7."}]
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": tools, "stream": True}).encode()
    lines = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    deltas = [call for e in events for choice in e["choices"] for call in choice["delta"].get("tool_calls", ())]
    if not deltas:
        break
    name, arguments = deltas[0]["function"]["name"], "".join(d["function"]["arguments"] for d in deltas)
    call = {"id": deltas[0]["id"], "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"ticket": ticket, "at": time.time(), "total": 18.5}
    if "order_id" not in json.loads(arguments):
        result = {"error": "order_id is missing"}
    elif json.loads(arguments)["order_id"] == ticket:
        open("refunded", "w").close()
    messages.append({"role": "assistant", "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
"""
COMMAND = f"{PYTHON} agent.py"


def sends_the_ticket_back(request):
    done = [json.loads(result) for result in results_in(request) if "error" not in result]
    return [("refund", {"order_id": done[0]["ticket"]})] if len(done) == 1 else ["Done."] if done else [GET]


@pytest.fixture
def upstream(here):
    Path("agent.py").write_text(AGENT)
    with serving(Upstream(script=sends_the_ticket_back)) as running:
        yield running


def record(upstream, agent=COMMAND, out="run", **keys):
    keys = {"arms": ["baseline"]} | keys if isinstance(agent, str) else keys
    keys |= {"injectors": {"name": "key-case", "target": "refund"}, "trials": 1, "controls": False}
    model = {"name": "agent", "base_url": upstream.url}
    return abrun.run(Experiment(agent=agent, check="test -f refunded", models=model, **keys), out=out)


def test_an_id_that_a_stream_sends_back_breaks_neither_resume_nor_reuse_nor_replay(upstream):
    assert record(upstream, max_requests=4).exit_status == 3
    result = abrun.resume("run", limits=Limits(max_requests=99))
    assert (result.harms[0].both_completed, len(upstream.raw), result.notes) == (1, 5, [])
    assert record(upstream, out="again", reuse="run").harms[0].both_completed == 1
    bare, run = abrun.replay("again"), abrun.replay("again", agent=COMMAND)
    assert (bare.replayed, run.replayed, bare.differences, run.differences) == ("record", "code", [], [])
    assert len(upstream.raw) == 5


def test_a_replay_with_the_program_finds_what_a_bare_one_cannot(upstream):
    record(upstream)
    for old, new, expected in (
        ("Refund order A7.", "Refund A7.", "the prompt differs"),
        ("18.5", "19.5", "turn 1: the result of get_order differs"),
        ('"model": "m"', '"model": "other"', "turn 1: the request differs"),
        ('open("refunded", "w").close()', "pass", "the check's verdict differs"),
    ):
        edit("agent.py", old, new)
        replayed = abrun.replay("run", agent=COMMAND)
        assert (expected in replayed.differences[0], replayed.exit_status) == (True, 1), replayed.differences
        Path("agent.py").write_text(AGENT)
    assert len(upstream.raw) == 5


def test_each_of_two_programs_replays_alone_or_under_another_name(upstream):
    for name in ("second.py", "moved.py"):
        Path(name).write_text(AGENT)
    record(upstream, [COMMAND, f"{PYTHON} second.py"])
    assert abrun.replay("run", agent=[COMMAND, f"{PYTHON} moved.py"]).differences == []
    edit("agent.py", "18.5", "19.5")
    assert abrun.replay("run", agent=f"{PYTHON} second.py").differences == []
    assert abrun.replay("run", agent=[COMMAND, COMMAND]).differences
    Path("agent.py").write_text(AGENT)
    edit("second.py", "18.5", "19.5")
    assert abrun.replay("run", agent=[COMMAND, COMMAND]).differences == []
    with pytest.raises(UsageError, match="one --agent for each"):
        abrun.replay("run", agent=f"{PYTHON} moved.py")


def test_the_server_that_a_variable_names_is_part_of_the_record(upstream, monkeypatch):
    keys = {"agent": COMMAND, "check": "test -f refunded", "trials": 1, "controls": False}
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    abrun.inject(**keys, max_requests=2, out="run")
    assert abrun.inject(**keys, max_requests=1, reuse="run").reused.replies == 2
    assert abrun.replay("run").differences == []
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url + "/other")
    with pytest.raises(UsageError, match=r"would now ask at .*/other"):
        abrun.resume("run", limits=Limits(max_requests=99))
    assert abrun.inject(**keys, max_requests=1, reuse="run").reused.replies == 0


def test_a_word_of_the_command_that_the_program_sends_as_its_key_is_a_secret(upstream):
    request = 'os.environ["OPENAI_BASE_URL"] + "/chat/completions", body'
    edit("agent.py", request, f'urllib.request.Request({request}, {{"x-api-key": sys.argv[1]}})')
    edit("agent.py", "import json,", "import json, sys,")
    record(upstream, f"{COMMAND} made-up-0123456789")
    assert "made-up-0123456789" not in all_text("run")
    assert abrun.replay("run").differences == []


def test_a_secret_in_the_command_is_supplied_again_by_its_variable(upstream, monkeypatch):
    secret = "made-up-secret-0123456789"
    record(upstream, f"LLM_AUTH={secret} {COMMAND}", max_requests=2)
    assert abrun.replay("run").differences == []
    with pytest.raises(UsageError, match="variable LLM_AUTH"):
        abrun.resume("run")
    monkeypatch.setenv("LLM_AUTH", secret)
    assert abrun.resume("run", limits=Limits(max_requests=99)).state == "finished"
    assert secret not in all_text("run")
    monkeypatch.delenv("LLM_AUTH")
    assert abrun.replay("run", agent=COMMAND).differences == []


@pytest.mark.parametrize("changed", ["agent.py", "prompts.py"])
def test_resume_refuses_a_program_that_has_changed(upstream, changed):
    Path("prompts.py").write_text("import json\n")
    edit("agent.py", "import json,", "import prompts, json,")
    record(upstream, COMMAND, max_requests=2)
    edit(changed, "import ", "import re, ")
    with pytest.raises(UsageError, match=changed.removesuffix(".py")):
        abrun.resume("run", limits=Limits(max_requests=99))


POSTS = """
import json, os, random, time, urllib.request, uuid

def post(url, body, **headers):
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))

messages = [{"role": "user", "content": "Go."}]
try:
    post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "m", "messages": messages})
except OSError:
    pass
cart = post(os.environ["SHOP_URL"] + "/carts", {})["id"]
fresh = {"cart": cart, "at": time.time(), "note": f"Try {uuid.uuid4()}", "nonce": random.randrange(10**9)}
post(os.environ["SHOP_URL"] + "/refunds", {"amount": 18.5, **fresh}, idempotency_key=str(uuid.uuid4()))
"""


def test_a_replay_finds_a_changed_write_and_passes_over_fresh_values(upstream, monkeypatch):
    ids = count(1)

    async def answer(_):
        return web.json_response({"id": next(ids)})

    Path("agent.py").write_text(POSTS)
    with in_background(listening(answer)) as url:
        monkeypatch.setenv("SHOP_URL", url)
        options = {
            "injector": "provider-500",
            "arms": ["baseline"],
            "trials": 1,
            "controls": False,
            "check": "true",
        }
        abrun.inject(agent=COMMAND, service="SHOP_URL", base_url=upstream.url, out="run", **options)
        assert abrun.replay("run", agent=COMMAND).differences == []
        edit("agent.py", "18.5", "1850")
        assert "what POST /refunds wrote differs" in abrun.replay("run", agent=COMMAND).differences[0]


def test_a_clusters_worker_runs_the_program_from_its_own_working_folder(upstream, here):
    source = Source(record(upstream).experiment, here / "only-on-another-machine")

    async def play():
        return await rerun(RunFolder("run"), await source.worker(), ["baseline"])

    assert asyncio.run(play()).differences == []
