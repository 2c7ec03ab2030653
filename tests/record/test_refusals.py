"""A request that the provider refuses: whose fault it is, what the program gets, and how it is recorded."""

import json
import sys
from pathlib import Path

import pytest
from aiohttp import web
from guard.rig import KEY, Upstream, serving
from players.rig import PYTHON, follower
from support.runs import all_text, edit

import abrun
from abrun import Limits, UsageError
from abrun.record.store import RunFolder
from abrun.record.trials import is_fault

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="--agent needs POSIX")
AGENT = """
import json, sys, time, urllib.error, urllib.request as web, os

schema = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in ("get_order", "refund")]
messages, owed = [{"role": "user", "content": f"Refund order A7. It is {time.time()}."}], []
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    try:
        reply = json.load(web.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    except urllib.error.HTTPError as error:
        print(error.code, error.read().decode())
        if "careful" not in sys.argv or not owed:
            sys.exit(1)
        messages.append(owed.pop())
        continue
    messages.append(message := reply["choices"][0]["message"])
    for call in message.get("tool_calls") or sys.exit():
        result = {"role": "tool", "tool_call_id": call["id"], "content": "It worked."}
        if '"order_id"' not in call["function"]["arguments"] or call["function"]["arguments"][-1] != "}":
            owed.append(result | {"content": "error: invalid call"})
            continue
        messages.append(result)
        if call["function"]["name"] == "refund":
            open("refunded", "w").close()
"""
COMMAND = f"{PYTHON} agent.py"
ORPHAN = "An assistant message with 'tool_calls' must be followed by tool messages."
FULL = "This model's maximum context length is 8192 tokens."
PRICE = {"input": 1, "output": 100}


class Strict(Upstream):
    """Refuses a history in which a call has no result."""

    status, message = 400, ORPHAN

    async def handle(self, request):
        messages = (await request.json())["messages"]
        calls = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
        if calls - {message.get("tool_call_id") for message in messages}:
            self.replies.append(lambda _: web.json_response(self.body, status=self.status))
        return await super().handle(request)

    @property
    def body(self):
        return {"error": {"message": self.message, "type": "invalid_request_error"}}


@pytest.fixture
def upstream(here):
    Path("agent.py").write_text(AGENT)
    with serving(Strict(script=follower())) as running:
        yield running


def record(upstream, agent=COMMAND, **options):
    options = {"injector": "key-case", "arms": ["baseline"], "trials": 1, "out": "run"} | options
    return abrun.inject(
        agent=agent,
        check="test -f refunded",
        target="refund",
        model="openai/m",
        base_url=upstream.url,
        controls=False,
        **options,
    )


def faulted(run="run"):
    return [play.episode for play in next(iter(RunFolder(run).trials())).plays if is_fault(play.fault)]


def refusals(episode):
    return [mark.detail for mark in episode.marks if mark.kind == "refused"]


@pytest.mark.parametrize("cap", [{}, {"max_cost": 0.5, "price": PRICE}])
def test_a_badly_built_request_is_the_agents_and_voids_nothing(upstream, cap):
    result = record(upstream, trials=9, **cap)
    assert (result.state, result.harms[0].void, result.harms[0].pairs) == ("finished", 0, 9)
    (episode,) = faulted()
    assert (episode.outcome, refusals(episode)) == ("crashed", [ORPHAN])
    assert episode.answer.strip() == f"400 {json.dumps(upstream.body)}"
    assert result.requests == len(upstream.raw) == 9 * 4


def test_a_program_may_handle_a_refusal_which_is_shared_resumed_reused_and_replayed(upstream):
    careful = f"{COMMAND} careful"
    assert record(upstream, [careful, f"{careful} too"], arms=None, max_requests=4).exit_status == 3
    assert abrun.resume("run", limits=Limits(max_requests=99)).state == "finished"
    assert record(upstream, careful, out="again", reuse="run").requests == 0
    for episode in (*faulted(), *faulted("again")):
        assert (episode.outcome, episode.completed, refusals(episode)) == ("answered", True, [ORPHAN])
    assert abrun.replay("run").differences == abrun.replay("again", agent=careful).differences == []
    assert len(upstream.raw) == 6
    assert abrun.replay("again", agent=COMMAND).differences


def test_a_replay_finds_an_edited_refusal(upstream):
    record(upstream)
    edit("run/cassettes/trial-0001.json", "must be followed", "may be followed")
    assert "no such refusal" in abrun.replay("run").differences[0]


def test_a_key_in_a_refusal_is_not_recorded(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    upstream.message = f"{'x ' * 192}{KEY}"
    record(upstream)
    assert refusals(faulted()[0]) and KEY[:12] not in all_text("run")
    assert abrun.replay("run").differences == []


@pytest.mark.parametrize(("status", "message"), [(400, FULL), (413, "The request is too big.")])
@pytest.mark.parametrize("cap", [{}, {"max_cost": 0.5, "price": PRICE}])
def test_a_full_context_reaches_the_program_and_is_no_refusal(upstream, status, message, cap):
    upstream.status, upstream.message = status, message
    result = record(upstream, f"{COMMAND} careful", **cap)
    (episode,) = faulted()
    assert (result.state, episode.completed, refusals(episode)) == ("finished", True, [])
    assert episode.answer.startswith(f"{status} ")
    assert result.requests == 6 + bool(cap)  # Under a cap, it is tried once more without abrun's reply limit.
    assert abrun.replay("run", agent=f"{COMMAND} careful").differences == []


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("max_tokens can't be combined with this history.", {"max_cost": 0.5, "price": PRICE}),
        ("Temperature is not supported here.", {"temperature": 0.5}),
        ("Invalid function arguments.", {"injector": "truncate"}),
        ("The prompt was filtered (content_filter).", {}),
    ],
)
def test_a_refusal_that_the_agent_did_not_cause_voids_the_pair(upstream, message, options):
    upstream.message = message
    assert record(upstream, **options).harms[0].void == 1
    assert refusals(faulted()[0]) == [] and message not in Path("run/cassettes/trial-0001.json").read_text()


def test_a_refusal_of_abruns_own_follow_up_voids_the_pair(upstream):
    def refuse(_):
        return web.json_response(upstream.body, status=400)

    clean = [[("get_order", {"order_id": "A7"})], [("refund", {"order_id": "A7"})], ["Refunded."]]
    upstream.replies = [*clean, refuse]
    assert record(upstream, injector="error", fault_at="wire").harms[0].void == 1


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (401, "Incorrect API key.", "Check the key"),
        (400, "m2 is not a valid model ID", "Check the model's name"),
        (429, "You exceeded your quota (insufficient_quota).", "is used up"),
    ],
)
def test_a_bad_key_model_or_quota_still_stops_the_run(upstream, status, message, advice):
    upstream.status, upstream.message = status, message
    assert advice in record(upstream).stop_reason


def test_a_first_request_that_is_refused_stops_the_run_with_advice(upstream):
    upstream.replies = [lambda _: web.json_response(upstream.body, status=400)]
    with pytest.raises(UsageError, match=r"refused the first request.*must be followed"):
        record(upstream)
    assert not Path("run").exists()
