"""Other projects' recordings of OpenAI, Anthropic and Gemini."""

import json
from functools import partial
from urllib.parse import urlsplit

import httpx
import pytest
from aiohttp import web

from abrun.guard.requests import MAX_FOLLOW_UPS
from abrun.proxy.routes import wire_of
from abrun.proxy.streams import StreamedReply
from abrun.tools.policy import Policy


@pytest.fixture(scope="module")
def exchanges(shared_data):
    files = [
        file
        for name in ("openai", "anthropic", "gemini")
        for file in sorted((shared_data / "wire" / name).iterdir())
        if ".body" not in file.name
    ]
    found = [each for file in files for each in json.loads(file.read_text())["interactions"]]
    assert len(found) > 20
    return [
        (
            urlsplit(each["request"]["uri"])._replace(scheme="", netloc="").geturl(),
            (each["request"]["body"] or '{"messages": [], "contents": []}').encode(),
            each["response"]["status"]["code"],
            each["response"]["headers"]["content-type"][0],
            each["response"]["body"]["string"].encode(),
        )
        for each in found
    ]


def replayed(upstream, url, exchanges):
    with httpx.Client() as client:
        for path, request, status, kind, reply in exchanges:
            answer = partial(web.Response, status=status, body=reply, headers={"content-type": kind})
            upstream.replies = [lambda _, answer=answer: answer()] * (MAX_FOLLOW_UPS + 1)
            yield client.post(url + path, content=request), request, status, reply


def test_it_all_passes_byte_for_byte(upstream, start, exchanges):
    for response, request, status, reply in replayed(upstream, start(None), exchanges):
        assert (upstream.raw[-1], response.status_code, response.content) == (request, status, reply)


def test_no_call_gets_past_a_policy_that_denies_all(upstream, start, exchanges):
    withheld = 0
    for response, *_ in replayed(upstream, start(Policy(deny="*")), exchanges):
        compact = response.content.replace(b" ", b"")
        assert b'"type":"tool_use"' not in compact and b'"tool_calls":[{' not in compact
        assert b'"functionCall"' not in compact
        withheld += b"[fak]" in response.content
    assert withheld > 10


def test_a_stream_may_be_split_at_any_byte(exchanges):
    streams = [
        (wire_of("POST", each[0].partition("?")[0]), each[4])
        for each in exchanges
        if "event-stream" in each[3]
    ]
    assert len(streams) > 5
    for wire, stream in streams:
        at_once, bytewise = StreamedReply(wire), StreamedReply(wire)
        at_once.feed(stream)
        early = b"".join(bytewise.feed(stream[at : at + 1]) for at in range(len(stream)))
        assert bytewise.finish() == at_once.finish()
        assert early + bytewise.rest(None) == stream
