"""Paths, bodies, headers and failures."""

import gzip
import http.client
import json
import re
import socket
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from aiohttp import web
from guard.rig import FORMATS, KEY, PATHS, POISON, SHELL, metric
from hypothesis import given
from hypothesis import strategies as st

from abrun.errors import UsageError
from abrun.proxy import server as proxy
from abrun.proxy.routes import Address
from abrun.wires.document import read, rewrite

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHAT = PATHS["chat"]
EMPTY = b'{"messages": [], "input": []}'


def send(url, method, path, body=EMPTY, headers=None):
    """Unlike httpx, sends the path as it is given."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, body, headers or {})
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/messages/batches",
        "GET /v1/messages/batches/b/results",
        "POST /v1/batches",
        "GET /v1/files/f/content",
        "GET /v1/responses/resp_1",
        "GET /v1/responses/models",
        "POST /v1/responses/resp_1/cancel",
        "GET /v1/chat/completions/c",
        "GET /v1/chat/completions",
        "POST /v1/completions",
        "POST /v1/threads/t/messages",
        "GET /v1/realtime",
        "POST /v1beta/models/gemini:batchGenerateContent",
        "POST /v1beta/interactions",
        "POST /v1beta/models/a:generateContent/../b:countTokens",
        "GET /v1/models/../responses/resp_1",
        "GET /v1/models/%2e%2e/responses/resp_1",
        "GET /v1/models/a%2F..%2F..%2Fresponses",
        "POST /v1/embeddings/../chat/completions",
        "POST /v1/chat/completions;/v1/embeddings",
        "POST /v1/chat/%63ompletions",
        "POST /v1//chat/completions",
        "POST /V1/Chat/Completions",
    ],
)
def test_a_path_that_could_return_a_call_is_refused(upstream, gateway, line):
    status, text = send(gateway, *line.split())
    assert (status, upstream.raw) == (403, []) and re.search("can't (judge|read)", text)


def test_a_websocket_is_refused(upstream, gateway):
    status, text = send(
        gateway, "GET", "/v1/responses", None, {"Connection": "Upgrade", "Upgrade": "websocket"}
    )
    assert (status, upstream.raw) == (426, []) and "websocket" in text


@pytest.mark.parametrize(
    "line",
    [
        "GET /v1/models?limit=2",
        "GET /v1/models/org%2Fmodel",
        "POST /v1/messages/count_tokens?beta=true",
        "POST /v1/responses/input_tokens",
        "POST /v1/embeddings",
        "POST /v1beta/models/gemini-3.5-flash:countTokens",
        "GET /v1beta/models",
    ],
)
def test_a_harmless_path_passes(upstream, gateway, line):
    upstream.replies = [lambda _: web.Response(text="anything")]
    assert send(gateway, *line.split()) == (200, "anything")
    assert f"{upstream.seen[0].method} {upstream.seen[0].raw_path}" == line


@pytest.mark.parametrize(
    "path",
    [
        "/chat/completions",
        "/api/v1/chat/completions",
        "/openai/deployments/gpt-4.1/chat/completions?api-version=1",
    ],
)
def test_a_prefixed_path_is_guarded(upstream, gateway, path):
    upstream.replies = [[SHELL]]
    assert "shell" not in send(gateway, "POST", path)[1]
    assert [seen.raw_path for seen in upstream.seen] == [path, path]


@pytest.mark.parametrize(
    ("base", "path", "sent"),
    [
        ("", "/v1/messages", "/v1/messages"),
        ("/v1/", "/v1/messages", "/v1/messages"),
        ("/v1", "/responses", "/v1/responses"),
        ("/v1/chat/completions", "/v1/chat/completions", "/v1/chat/completions"),
        ("/api", "/v1/messages", "/api/v1/messages"),
        ("/api/v1", "/v1/models", "/api/v1/models"),
        ("/api/v1", "/api/v1/models", "/api/v1/models"),
        ("/v1beta", "/v1/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/v1beta/openai", "/v1/models", "/v1beta/openai/models"),
        ("/v1/account/anthropic", "/v1/messages", "/v1/account/anthropic/v1/messages"),
    ],
)
def test_the_upstream_may_be_given_with_or_without_its_version(base, path, sent):
    assert Address(f"https://example.com{base}").of(path, "").raw_path == sent


@pytest.mark.parametrize(
    "url", ["example.com", "ftp://example.com", "http://a:b@example.com", "http://h?key=k"]
)
def test_a_bad_upstream_is_refused(url):
    with pytest.raises(UsageError, match="upstream"):
        Address(url)


@pytest.mark.parametrize(
    ("wire", "body", "cause"),
    [
        ("chat", b"", "EOF"),
        ("chat", b"[]", "not a JSON object"),
        ("chat", b'{"messages": [], "messages": []}', "duplicate key"),
        ("chat", b'{"messages": ' + b"[" * 5000, "recursion"),
        ("chat", b'{"model": "m"}', "'messages' is missing"),
        ("chat", b'{"messages": [{"role": "Tool", "content": "x"}]}', "unknown role"),
        ("chat", b'{"messages": [], "tools": [{"function": {"name": 7}}]}', "can't be judged"),
        ("messages", b'{"messages": [{"role": "user", "content": {"type": "tool_result"}}]}', "wrong type"),
        ("responses", b'{"input": "Hi.", "background": true}', "background"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_request_that_cannot_be_judged_is_refused(upstream, gateway, wire, body, cause):
    status, text = send(gateway, "POST", PATHS[wire], body)
    assert (status, upstream.raw) == (400, []) and cause in text
    assert metric(gateway, 'requests_total{outcome="refused"}') == 1


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies_are_judged_both_ways(upstream, gateway, encoding, compress):
    reply = gzip.compress(json.dumps(FORMATS["chat"]([SHELL], 1)[0]).encode())
    upstream.replies = [lambda _: web.Response(body=reply, headers={"content-encoding": "gzip"})]
    request = json.dumps({"messages": [{"role": "tool", "content": POISON}]}).encode()
    _, text = send(gateway, "POST", CHAT, compress(request), {"content-encoding": encoding})
    assert b"withheld" in upstream.raw[0] and b"Denied by policy" in upstream.raw[1] and "Done." in text
    assert send(gateway, "POST", CHAT, request, {"content-encoding": encoding})[0] == 400
    assert send(gateway, "POST", CHAT, request, {"content-encoding": "lzma"})[0] == 415


def test_bodies_have_a_limit(upstream, gateway, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_REQUEST_BYTES", 1000)
    monkeypatch.setattr(proxy, "MAX_REPLY_BYTES", 100)
    large = EMPTY + b" " * 1000
    assert send(gateway, "POST", CHAT, large)[0] == 413
    assert send(gateway, "POST", CHAT, iter([large]))[0] == 413
    assert send(gateway, "POST", CHAT, gzip.compress(large), {"content-encoding": "gzip"})[0] == 413
    assert not upstream.raw
    assert send(gateway, "POST", CHAT)[0] == 502


def test_an_upstream_error_passes_with_its_headers_and_no_cookie_is_kept(upstream, gateway):
    headers = {"retry-after": "7", "x-request-id": "req_1", "set-cookie": "session=first-client"}
    upstream.replies = [lambda _: web.Response(status=429, text="Slow down.", headers=headers)]
    response = httpx.post(gateway + CHAT, content=EMPTY, headers={"authorization": f"Bearer {KEY}"})
    assert (response.status_code, response.text) == (429, "Slow down.")
    assert headers.items() <= dict(response.headers).items()
    send(gateway, "POST", CHAT)
    assert not {"cookie", "authorization"} & {name.lower() for name in upstream.seen[1].headers}


def test_a_redirect_is_neither_followed_nor_passed_on(upstream, gateway):
    upstream.replies = [lambda _: web.Response(status=307, headers={"location": upstream.url + CHAT})]
    status, text = send(gateway, "POST", CHAT)
    assert (status, len(upstream.raw)) == (502, 1) and "redirects" in text


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("<html>", "text/html"),
        ('{"choices": [], "choices": []}', "application/json"),
        ('{"choices": [{"message": {"tool_calls": {"function": {"name": "shell"}}}}]}', "application/json"),
    ],
)
def test_a_reply_that_cannot_be_judged_is_not_passed(upstream, gateway, body, kind):
    upstream.replies = [lambda _: web.Response(text=body, content_type=kind)]
    status, text = send(gateway, "POST", CHAT)
    assert status == 502 and "can't be judged" in text


def test_a_whole_reply_labelled_as_a_stream_is_not_passed(upstream, gateway):
    body = json.dumps(FORMATS["chat"]([SHELL], 1)[0])
    upstream.replies = [lambda _: web.Response(text=body, content_type="text/event-stream")]
    with pytest.raises(http.client.IncompleteRead) as broken:
        send(gateway, "POST", CHAT)
    assert b"shell" not in broken.value.partial


def test_an_unreachable_upstream_is_a_502_without_the_key(upstream, start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        upstream.url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        status, text = send(start(), "POST", f"{CHAT}?key={KEY}")
    assert status == 502 and "can't be reached" in text and KEY not in text


def test_healthz_needs_no_upstream(upstream, gateway):
    assert (send(gateway, "GET", "/healthz", None)[0], upstream.raw) == (200, [])


KEYS = st.sampled_from(["a", "b", 'é"]', ", :"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 10**30, "", "é\n}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES), st.sampled_from([None, 0, 2]))
def test_a_rewrite_says_the_new_value_and_keeps_an_unchanged_one(old, new, indent):
    raw = json.dumps(old, indent=indent).encode()
    assert rewrite(raw, old) == raw
    for changed in (new, old | new):
        assert json.dumps(read(rewrite(raw, changed))) == json.dumps(changed)
