"""What streams at once, what waits, and what happens when either side breaks off."""

import asyncio
import gc
import json
import threading

import anthropic
import httpx
import openai
import pytest
from aiohttp import web
from google import genai
from guard.rig import DELETE, FORMATS, GET, SHELL, THINK, WIRES, Client, opening, sse
from hypothesis import given
from hypothesis import strategies as st

from abrun.guard import requests as exchange
from abrun.proxy.streams import StreamedReply
from abrun.wires.base import Edit
from abrun.wires.sse import Splitter


def streaming(*steps):
    """A handler that writes bytes, waits for a threading.Event, or on None resets the connection."""

    async def handle(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for step in steps:
            if step is None:
                request.transport.close()
            elif isinstance(step, bytes):
                await response.write(step)
                await asyncio.sleep(0.002)
            else:
                while not step.is_set():
                    await asyncio.sleep(0.002)
        return response

    return handle


def open_stream(url, wire):
    path, body = opening(wire, streamed=True)
    return httpx.stream("POST", url + path, json=body, timeout=20)


def read_until(chunks, wanted):
    received = b""
    while wanted not in received:
        received += next(chunks)
    return received


def test_text_streams_at_once_and_a_call_waits(upstream, gateway, wire):
    events, go_on = FORMATS[wire](["earlyTEXT!", GET], 1)[1], threading.Event()
    cut = -1 if wire == "gemini" else -3
    upstream.replies = [streaming(sse(events[:cut]), go_on, sse(events[cut:]))]
    with open_stream(gateway, wire) as response:
        chunks = response.iter_raw()
        early = read_until(chunks, b"TEXT!")
        assert b"get_order" not in early
        go_on.set()
        assert early + b"".join(chunks) == sse(events)


def test_a_streamed_call_is_freed_without_a_garbage_collection(upstream, gateway, wire):
    events = FORMATS[wire](["Hello.", GET], 1)[1]
    upstream.replies = [streaming(*(sse([event]) for event in events))] * 5
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            assert Client(gateway, wire, streamed=True).ask().calls == [GET]
        assert sum(type(each) is StreamedReply for each in gc.get_objects()) <= 1  # The last may be ending.
    finally:
        gc.enable()


@pytest.mark.parametrize("wire", ["messages", "responses"])
def test_text_after_a_whole_call_streams_too(upstream, gateway, wire):
    events, go_on = FORMATS[wire]([GET, "laterTEXT!", SHELL], 1)[1], threading.Event()
    upstream.replies = [streaming(sse(events[:-3]), go_on, sse(events[-3:])), [GET, "Then.", SHELL, DELETE]]
    with open_stream(gateway, wire) as response:
        chunks = response.iter_raw()
        assert b"get_order" in read_until(chunks, b"TEXT!")
        go_on.set()
        assert b"shell was not run" in b"".join(chunks)
    assert Client(gateway, wire, streamed=True).ask().calls == [GET, DELETE]


@pytest.mark.parametrize("wire", ["messages", "responses"])
def test_text_and_thinking_after_a_denied_call_are_kept(upstream, gateway, wire):
    upstream.replies = [[SHELL, THINK, "Then.", GET]]
    client = Client(gateway, wire, streamed=True)
    seen = client.ask()
    assert seen.calls == [GET] and "Then." in seen.text and "c2lnbmVk" in json.dumps(client.history)


@pytest.mark.parametrize("ending", [(), (None,)], ids=["closed", "reset"])
def test_a_stream_that_ends_mid_call_is_an_error_and_gives_no_call(upstream, gateway, wire, ending):
    events = FORMATS[wire](["Hello.", GET], 1)[1]
    upstream.replies = [streaming(sse(events[: -1 if wire == "gemini" else -3]), *ending)] * 2
    received = b""
    with pytest.raises(httpx.RemoteProtocolError), open_stream(gateway, wire) as response:
        for chunk in response.iter_raw():
            received += chunk
    assert b"get_order" not in received and b"in the middle of a tool call" in received
    with pytest.raises(
        (openai.APIError, anthropic.APIError, genai.errors.APIError), match="middle of a tool call"
    ):
        Client(gateway, wire, streamed=True).ask()


def test_the_providers_own_error_mid_call_reaches_the_client(upstream, gateway):
    events = FORMATS["messages"]([GET], 1)[1][:3]
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    upstream.replies = [streaming(sse([*events, error]))]
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        Client(gateway, "messages", streamed=True).ask()


def test_a_client_that_hangs_up_cancels_the_upstream_call(upstream, gateway, wire):
    cancelled = threading.Event()

    async def endless(request):
        try:
            await streaming(
                sse(FORMATS[wire](["earlyTEXT!"], 1)[1][: -1 if wire == "gemini" else -2]), threading.Event()
            )(request)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    upstream.replies = [endless]
    with open_stream(gateway, wire) as response:
        read_until(response.iter_raw(), b"TEXT!")
    assert cancelled.wait(20)


def test_a_long_call_keeps_the_connection_alive(upstream, gateway, wire, monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.0005)
    upstream.replies = [streaming(*(sse([event]) for event in FORMATS[wire]([GET], 1)[1]))] * 2
    with open_stream(gateway, wire) as response:
        assert b"\n\n" + WIRES[wire].keep_alive in b"\n\n" + response.read()
    assert Client(gateway, wire, streamed=True).ask().calls == [GET]


def test_a_call_told_in_two_ways_is_not_passed(upstream, gateway):
    events = FORMATS["responses"]([("refund", {"order_id": "A7", "amount": 5})], 1)[1]
    events[3]["delta"] = events[3]["delta"].replace("5", "5000")
    upstream.replies = [streaming(sse(events))]
    with pytest.raises(openai.APIError, match="two ways"):
        Client(gateway, "responses", streamed=True).ask()


def test_a_call_inside_anthropics_opening_event_is_judged(upstream, gateway):
    body, events = FORMATS["messages"]([SHELL, GET], 1)
    upstream.replies = [streaming(sse([{"type": "message_start", "message": body}, events[-1]]))]
    assert Client(gateway, "messages", streamed=True).ask().calls == [GET]


def test_chat_calls_without_an_index_or_a_finish_are_told_apart(upstream, gateway):
    body, events = FORMATS["chat"]([SHELL, GET], 1)
    calls = body["choices"][0]["message"]["tool_calls"]
    chunks = [{**events[0], "choices": [{"index": 0, "delta": {"tool_calls": [call]}}]} for call in calls]
    upstream.replies = [streaming(sse([events[0], *chunks, "[DONE]"]))]
    assert Client(gateway, "chat", streamed=True).ask().calls == [GET]


def meaning(wire, body):
    return [(reply.text, reply.calls, reply.finish, reply.usage) for reply in wire.replies(body)]


@given(
    st.sampled_from(list(WIRES)),
    st.lists(st.sampled_from(["Zoë ✓\u2028", GET, SHELL]), min_size=1, max_size=4),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 80),
    st.data(),
)
def test_an_edited_stream_reads_as_the_edited_reply(name, parts, newline, size, data):
    wire, (body, events) = WIRES[name], FORMATS[name](parts, 1)
    stream, relay = sse(events).replace(b"\n", newline), StreamedReply(WIRES[name])
    sent = b"".join(relay.feed(stream[at : at + size]) for at in range(0, len(stream), size))
    whole = relay.finish()
    assert meaning(wire, whole) == meaning(wire, body)
    kept = [[call] if data.draw(st.booleans()) else [] for call in wire.replies(body)[0].calls]
    if all(kept):
        assert sent + relay.rest(None) == stream
        return
    for edited in (whole, body):
        wire.edit(edited, [Edit(kept, "A note.")])
    again = StreamedReply(wire)
    again.feed(sent + relay.rest(whole))
    assert meaning(wire, again.finish()) == meaning(wire, body)


@given(st.lists(st.text("a\r\n", max_size=6).map(str.encode)))
def test_the_splitter_loses_no_byte(chunks):
    splitter = Splitter()
    events = [event for chunk in chunks for event in splitter.feed(chunk)]
    assert b"".join(events + splitter.rest()) == b"".join(chunks)
