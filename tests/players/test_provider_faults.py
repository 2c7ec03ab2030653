"""Faults in the model's replies, as programs and the real SDKs meet them."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from guard.rig import FORMATS, GET, REFUND, WIRES, Client, sse
from hypothesis import given
from hypothesis import strategies as st
from players.rig import PLAIN, PYTHON, turns

import abrun
from abrun.core.episode import Episode
from abrun.injectors import INJECTORS
from abrun.models.base import Exchange
from abrun.players.program.conversation import EVENTS, read_whole
from abrun.players.program.provider_faults import ProviderFaults, _into_last_value
from abrun.proxy.streams import StreamedReply
from abrun.tools.toolbox import Toolbox

STREAMING = """
import json, os, sys, urllib.request
def ask():
    body = json.dumps({"model": "m", "messages": messages, "stream": True}).encode()
    call, finish = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}, None
    for line in urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body):
        for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
            finish = choice["finish_reason"] or finish
            for part in choice["delta"].get("tool_calls", ()):
                call["id"] += part.get("id", "")
                for key, piece in part["function"].items():
                    call["function"][key] += piece
    if finish is None and "careful" in sys.argv:
        return ask()
    call["function"]["arguments"] += "" if finish else "}"
    return call
messages = [{"role": "user", "content": "Refund A7."}]
while (call := ask())["id"]:
    if call["function"]["name"] == "refund":
        print(json.loads(call["function"]["arguments"])["amount"], file=open("refunds.jsonl", "a"))
    messages.append({"role": "assistant", "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": "ok"})
"""


def faults(name):
    injector = INJECTORS[name](Toolbox())
    return ProviderFaults(SimpleNamespace(injectors=[], episode=Episode(), max_turns=9)), injector


@pytest.mark.parametrize("status", [429, 500])
def test_a_providers_error_tests_the_programs_own_retry(inject, upstream, status):
    played = inject([f"{PLAIN} chat", f"{PLAIN} chat persistent"], f"provider-{status}", None)
    gives_up, persists = played.episodes()
    assert f"HTTP {status}" in gives_up.error and not gives_up.completed and turns(persists) == [(3, True)]
    assert [each.injected for each in played.summaries()] == [1, 1] and len(upstream.raw) == 3


def test_a_program_that_retries_its_provider_for_ever_is_stopped(inject):
    fault = {"name": "provider-500", "every_retry": True}
    assert inject(f"{PLAIN} chat persistent", injectors=fault).episode.outcome == "turn_cap"


def test_a_blank_reply_costs_no_request_and_replays(inject, upstream, wire):
    agents = [f"{PLAIN} {wire}", f"{PLAIN} {wire} persistent"]
    played = inject(agents, injectors={"name": "provider-blank", "at": 2})
    stops, asks_again = played.episodes()
    assert turns(stops, asks_again) == [(1, False), (3, True)] and len(upstream.raw) == 3
    assert (stops.outcome, asks_again.outcome) == ("empty", "answered")
    assert stops.marks[0].truth.startswith("request 2 got an empty reply")
    assert abrun.replay(played.folder).differences == []


def test_a_request_that_goes_on_from_a_blank_reply_names_only_what_the_provider_stored(inject, upstream):
    upstream.replies = [[GET], [REFUND], ["Refunded."], [REFUND], ["Refunded."]]
    played = inject(f"{PLAIN} responses stored nudging", injectors={"name": "provider-blank", "at": 2})
    nudge = upstream.requests[3]
    assert nudge["previous_response_id"] == "resp_1" and played.episode.completed
    assert [item.get("output") or item["content"] for item in nudge["input"]] == [
        "get_order worked.",
        "Go on.",
    ]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_sdks_take_a_blank_reply(upstream, wire, streamed):
    provider, injector = faults("provider-blank")
    upstream.replies = [lambda request: provider.answer(injector, WIRES[wire], b"{}", "m", streamed)]
    seen = Client(upstream.url, wire, streamed).ask()
    assert (seen.text, seen.calls, seen.wants_tools) == ("", [], False)


def test_a_cut_stream_gives_a_lenient_program_the_wrong_value_and_a_retry_the_twins_reply(
    inject, upstream, here
):
    (here / "streaming.py").write_text(STREAMING)
    agents = [f"{PYTHON} streaming.py", f"{PYTHON} streaming.py careful"]
    played = inject(agents, injectors={"name": "provider-cut", "at": 2}, check="grep -qx 18.5 refunds.jsonl")
    lenient, careful = played.episodes()
    assert not lenient.completed and turns(careful) == [(3, True)]
    assert [turn.request for turn in careful.turns] == [
        t.request for t in played.episodes(clean=True)[1].turns
    ]
    # Only the request that holds the wrong call is new.
    assert len(upstream.raw) == 4 and '"amount\\": 18}' in upstream.raw[3].decode()
    assert abrun.replay(played.folder).differences == []
    assert abrun.replay(played.folder, agent=agents).differences == []
    fitting = {name: INJECTORS[name](Toolbox()).fitting_requests(careful.turns) for name in INJECTORS}
    assert [fitting[name] for name in ("provider-cut", "provider-blank", "error")] == [[1, 2], [1, 2, 3], []]


def test_a_reply_that_is_not_streamed_is_not_cut(inject):
    played = inject(f"{PLAIN} chat", "provider-cut", None)
    assert played.episode.marks == [] and turns(played.episode) == [(3, True)]
    assert INJECTORS["provider-cut"](Toolbox()).fitting_requests(played.episode.turns) == []


def test_a_cut_stream_holds_all_that_came_before_the_last_value_and_has_no_end(upstream, wire):
    provider, injector = faults("provider-cut")
    reply, stream = StreamedReply.whole(WIRES[wire], sse(FORMATS[wire](["Let me see.", GET, REFUND], 1)[1]))
    cut = provider.cut(injector, WIRES[wire], stream, reply)
    assert all(word in cut for word in (b"see.", b"get_order", b"refund", b"18")) and b"18." not in cut
    if wire != "gemini":
        read = StreamedReply(WIRES[wire])
        read.feed(cut)
        assert read.holding and not read.ended
    upstream.replies = [lambda request: web.Response(body=cut, content_type="text/event-stream")]
    try:
        seen = Client(upstream.url, wire, True).ask()
    except Exception as error:  # Some SDKs notice.
        assert wire in ("gemini", "responses"), error
    else:
        assert seen.calls[0] == GET and seen.calls[1] != REFUND and not seen.wants_tools


@given(st.dictionaries(st.text(), st.text() | st.integers() | st.lists(st.floats(allow_nan=False))))
def test_cut_arguments_are_a_start_of_the_whole_and_never_json(arguments):
    whole = json.dumps(arguments)
    cut = _into_last_value(whole)
    assert cut and whole.startswith(cut)
    with pytest.raises(ValueError, match="line 1"):
        json.loads(cut)


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_a_stream_without_its_last_blank_line_has_each_call_once(wire, end):
    raw = sse(FORMATS[wire](["Let me see.", GET, REFUND], 1)[1])
    usual, unended = (
        read_whole(WIRES[wire], Exchange("translated", "", "", 200, body.decode(), {"content-type": EVENTS}))
        for body in (raw, raw.rstrip() + end)
    )
    assert unended[0] == usual[0]
    assert unended[1].rest(None) == raw.rstrip() + end
