"""What no fault touches passes as it is: by a variable, by the proxy variables, and through TLS."""

import asyncio
import gzip
import http.client
import json
import socket
import ssl
import subprocess
import threading
import zlib
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import brotli
import certifi
import httpx
import pytest
import requests
import trustme
from aiohttp import web
from guard.rig import in_background
from guard.test_proxy import zstd
from players.service_rig import front_of, fronted, serving
from players.shop import listening
from yarl import URL

from abrun.errors import UsageError
from abrun.proxy import server
from abrun.proxy.tunnels import proxy_variables

CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
ARMED = pytest.mark.parametrize("arm", ["baseline", "retry"], ids=["as it comes", "held for a fix"])


@contextmanager
def raw_service(reply):
    """Answers each request with these bytes, and closes. Yields its URL and the requests' bytes."""
    received = []

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length: ")[2].partition(b"\r")[0] or 0)
        received.append(head + await reader.readexactly(length))
        writer.write(reply)
        writer.close()

    class Running:
        async def __aenter__(self):
            self.server = await asyncio.start_server(answer, "127.0.0.1", 0)
            return f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

        async def __aexit__(self, *_):
            self.server.close()

    with in_background(Running()) as url:
        yield url, received


def exchange(url, request):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


async def echo(request):
    return web.json_response({"path": request.raw_path, "host": request.host})


@ARMED
def test_both_messages_keep_their_bytes(arm):
    body = bytes(range(256)) * 999
    head = b"HTTP/1.1 299 Odd but fine\r\nx-ODD: caf\xe9\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n"
    head += b"Content-Length: %d\r\n" % len(body)
    line = b"PATCH /a%2Fb/../c;d//e?x=%7e+y&x=&z HTTP/1.1\r\n"
    headers = (
        b"x-lower: 0\r\nX-Twice: 1\r\nX-Twice: caf\xc3\xa9\r\nAccept-Encoding: odd\r\nContent-Length: %d\r\n"
        % len(body)
    )
    with raw_service(head + b"\r\n" + body) as (url, received), fronted(url, arm=arm) as seen:
        reply = exchange(seen.url, line + b"Host: abrun\r\nConnection: close\r\n" + headers + b"\r\n" + body)
    assert received == [line + f"Host: {urlsplit(url).netloc}\r\n".encode() + headers + b"\r\n" + body]
    assert reply == head + b"Connection: close\r\n\r\n" + body


def test_a_latin_1_header_of_a_request_keeps_its_letters():
    with raw_service(b"HTTP/1.1 204 OK\r\n\r\n") as (url, received), fronted(url) as seen:
        requests.get(seen.url, headers={"X-Name": "café"})
    assert "X-Name: café\r\n".encode() in received[0]


@ARMED
@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_body_passes_compressed_and_is_still_read(coding, arm):
    sent, body = CODINGS[coding](b'{"amount": 5}'), CODINGS[coding](b'{"ok": false}')
    head = f"HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {len(body)}\r\n\r\n"
    with raw_service(head.encode() + body) as (url, received), fronted(url, arm=arm) as seen:
        connection = http.client.HTTPConnection(urlsplit(seen.url).netloc)
        connection.request("POST", "/refunds", sent, {"Content-Encoding": coding})
        assert connection.getresponse().read() == body and received[0].endswith(sent)
    assert (seen.recorded, seen.effects) == ([("POST /refunds", {"amount": 5})], ["no"])


def test_a_changed_body_is_sent_plain_under_the_real_status_and_headers():
    body = gzip.compress(b'{"id": "re_1"}')
    head = b"HTTP/1.1 201 Created\r\nContent-Encoding: gzip\r\nETag: x\r\nX-Request-Id: 7\r\n\r\n"
    with raw_service(head + body) as (url, _), fronted(url, fault="empty") as seen:
        reply = requests.post(f"{seen.url}/refunds")
    assert (reply.status_code, reply.text, dict(reply.headers)) == (
        201,
        "{}",
        {"X-Request-Id": "7", "Content-Length": "2"},
    )
    assert (seen.episode.executions[0].result.content, seen.effects) == ('{"id": "re_1"}', ["yes"])


@ARMED
def test_a_stream_arrives_piece_by_piece_and_ends_when_its_client_leaves(arm, monkeypatch):
    monkeypatch.setattr("abrun.players.program.service_episode._STREAM_SECONDS", 0.05)
    wanted, ended = threading.Semaphore(2), threading.Event()

    async def events(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for number in range(99):
            while not wanted.acquire(blocking=False):
                if request.transport is None:
                    ended.set()
                    return response
                await asyncio.sleep(0.01)
            await response.write(b"data: %d\n\n" % number)
        return response

    with in_background(listening(events)) as url, fronted(url, arm=arm) as seen:
        with httpx.stream("GET", f"{seen.url}/events") as reply:
            lines = filter(None, reply.iter_lines())
            assert [next(lines), next(lines)] == ["data: 0", "data: 1"]
            wanted.release()
            assert next(lines) == "data: 2"
        assert ended.wait(10)
    assert seen.episode.executions[0].result.content == "data: 0\n\ndata: 1\n\ndata: 2\n\n"


@ARMED
@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf"])
def test_a_service_that_breaks_off_does_so_for_the_client_and_is_not_asked_again(reply, arm):
    with (
        raw_service(reply) as (url, received),
        fronted(url, arm=arm) as seen,
        pytest.raises(httpx.TransportError),
    ):
        httpx.put(f"{seen.url}/orders/7", json={})
    assert (len(received), seen.effects, seen.failures) == (1, ["unknown"], [])


def test_one_connection_carries_requests_of_every_shape():
    async def answer(request):
        body, status = await request.read(), int(request.query.get("status", 200))
        return web.Response(status=status, body=None if status != 200 else body or b"hello")

    with in_background(listening(answer)) as url, fronted(url) as seen:
        connection, got = http.client.HTTPConnection(urlsplit(seen.url).netloc), []
        for line in [
            ("HEAD", "/a"),
            ("GET", "/a?status=204"),
            ("GET", "/a?status=304"),
            ("POST", "/a", iter([b"x", b"y"])),
        ]:
            connection.request(*line)
            reply = connection.getresponse()
            got.append(
                (reply.status, reply.read(), reply.headers["content-length"], connection.sock.getsockname())
            )
    assert [each[:3] for each in got] == [
        (200, b"", "5"),
        (204, b"", None),
        (304, b"", None),
        (200, b"xy", "2"),
    ]
    assert len({each[3] for each in got}) == 1


def test_a_write_whose_client_has_given_up_is_still_recorded():
    async def slow(request):
        await asyncio.sleep(0.3)
        return web.json_response({"ok": True})

    with in_background(listening(slow)) as url, fronted(url) as seen, pytest.raises(requests.Timeout):
        requests.post(f"{seen.url}/refunds", timeout=0.1)
    assert seen.effects == ["yes"]


def test_redirects_and_cookies_stay_with_the_variables_address():
    async def answer(request):
        if request.path == "/old":
            headers = {
                "location": f"http://{request.host}/new",
                "set-cookie": "s=1; Domain=shop.test; Secure",
            }
            return web.Response(status=307, headers=headers)
        return web.json_response(dict(request.cookies))

    with in_background(listening(answer)) as url, fronted(url) as seen:
        assert requests.post(f"{seen.url}/old").json() == {"s": "1"}
    assert ([name for name, _ in seen.recorded], seen.effects) == (["POST /old", "POST /new"], ["no", "yes"])


def test_the_variable_keeps_all_but_its_origin():
    with (
        in_background(listening(echo)) as url,
        fronted(url.replace("//", "//ada:p%40ss@") + "/v2/?a=1") as seen,
    ):
        proxy = URL(seen.url)
    assert seen.url == f"http://ada:p%40ss@127.0.0.1:{proxy.port}/v2/?a=1" and proxy.port != URL(url).port


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A service on TLS, whose own authority abrun trusts as the client would have."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(roots := str(tmp_path / "own.pem"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", roots)
    with in_background(listening(echo, tls)) as named, in_background(listening(echo, tls)) as other:
        yield named, other, roots


def through(variables, url, roots):
    proxies = {scheme: variables.get(f"{scheme}_proxy") for scheme in ("http", "https")}
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, proxies=proxies, verify=roots).json()


def test_only_the_named_origin_is_opened(secure):
    named, other, roots = secure
    with fronted("", named) as seen:
        bundle = seen.variables["REQUESTS_CA_BUNDLE"]
        assert through(seen.variables, f"{named}/a", bundle)["path"] == "/a"
        assert through(seen.variables, f"{other}/b", roots) == through(seen.variables, f"{other}/b", bundle)
        with pytest.raises(requests.exceptions.SSLError):
            through(seen.variables, f"{named}/c", roots)
        written = Path(bundle).read_text()
    assert seen.recorded == [("GET /a", {})] and "http_proxy" not in seen.variables
    assert (
        Path(certifi.where()).read_text() in written
        and "PRIVATE" not in written
        and not Path(bundle).exists()
    )


def test_a_variable_puts_plain_http_in_front_of_tls(secure):
    with fronted(secure[0]) as seen:
        assert requests.get(f"{seen.url}/a").json() == {"path": "/a", "host": urlsplit(secure[0]).netloc}


def test_a_service_whose_certificate_is_not_trusted_stops_the_run(secure, monkeypatch):
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
    with fronted(secure[0]) as seen, pytest.raises(requests.ConnectionError):
        requests.post(f"{seen.url}/a")
    assert seen.effects == ["no"] and "certificate verify failed" in str(seen.failures[0])


@pytest.mark.parametrize("options", [[], ["--proxytunnel"]], ids=["whole URL", "CONNECT"])
def test_curl_reaches_a_plain_service_and_its_neighbour(options):
    with (
        in_background(listening(echo)) as named,
        in_background(listening(echo)) as other,
        fronted("", named) as seen,
    ):
        for url in (f"{named}/a", f"{other}/b"):
            command = ["curl", "-sS", *options, url]
            done = subprocess.run(command, env={"PATH": "/usr/bin", **seen.variables}, capture_output=True)
            assert json.loads(done.stdout) == {"path": url[-2:], "host": urlsplit(url).netloc}
    assert seen.recorded == [("GET /a", {})]


@pytest.mark.parametrize("by_url", [False, True])
def test_a_websocket_passes_unread(by_url):
    async def shout(request):
        line = web.WebSocketResponse()
        await line.prepare(request)
        async for message in line:
            await line.send_str(message.data.upper())
        return line

    async def talk(url, proxy):
        async with aiohttp.ClientSession() as session, session.ws_connect(url, proxy=proxy) as line:
            await line.send_str("hello")
            return await line.receive_str()

    with in_background(listening(shout)) as url, fronted(url, url if by_url else "SHOP_URL") as seen:
        assert asyncio.run(talk(url if by_url else seen.url, seen.variables.get("http_proxy"))) == "HELLO"
    assert seen.recorded == []


def test_the_model_is_reached_past_the_proxy_even_when_the_service_shares_its_host():
    gateway = "http://127.0.0.1:1234"
    own = {
        "ABRUN_GATEWAY_URL": gateway,
        "OPENAI_BASE_URL": f"{gateway}/v1",
        "no_proxy": "corp.test,127.0.0.1",
    }
    with fronted("", "http://127.0.0.1:12345", own | {"OTHER": "http://127.0.0.1:12345"}) as seen:
        variables = seen.variables
    assert variables["OPENAI_BASE_URL"] == "http://localhost:1234/v1" and "OTHER" not in variables
    assert variables["NO_PROXY"] == variables["no_proxy"] == "corp.test,localhost"


@pytest.mark.parametrize(
    ("origin", "exempt"),
    [
        ("https://api.shop.test", each)
        for each in ("*", ".shop.test", "*.shop.test", "shop.test:8", "API.shop.test")
    ]
    + [("http://127.0.0.1:8", "127.0.0.0/8"), ("http://[::1]:8", "::1")],
)
def test_no_exemption_covers_a_named_service(origin, exempt):
    variables = proxy_variables("proxy", [URL(origin)], [], {"NO_PROXY": f"kept.test, {exempt}"})
    assert variables["no_proxy"] == "kept.test"


def test_a_servers_addresses_outlive_its_episodes():
    with in_background(listening(echo)) as url, in_background(front_of("SHOP_URL")) as front:
        address, session, episodes = front.variables({"SHOP_URL": url})["SHOP_URL"], requests.Session(), []
        for fault in (None, "error", None):
            assert session.get(f"{address}/between").ok
            with serving(front, fault=fault) as seen:
                episodes.append((session.get(f"{address}/during").status_code, seen))
    assert [(status, len(list(seen.episode.calls))) for status, seen in episodes] == [
        (200, 1),
        (503, 1),
        (200, 1),
    ]


@pytest.fixture
def far_away(monkeypatch):
    """A made-up host that this test resolves to loopback. Yields its URL, and the requests that it got."""
    real, got = socket.getaddrinfo, []
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)

    def resolve(host, *rest, **more):
        return real("127.0.0.1" if host == "shop.test" else host, *rest, **more)

    async def answer(request):
        got.append(f"{request.method} {request.path}")
        return web.json_response({})

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with in_background(listening(answer)) as url:
        yield url.replace("127.0.0.1", "shop.test"), got


def test_a_write_beyond_loopback_is_held_back_and_its_client_hears_nothing(far_away):
    url, got = far_away
    with fronted(url, policy={"tools": {"POST /search": {"effect": "read"}}}) as seen:
        requests.get(f"{seen.url}/orders")
        requests.post(f"{seen.url}/search")
        requests.post(f"{seen.url}/oauth/token")
        with pytest.raises(requests.Timeout):
            requests.post(f"{seen.url}/orders/7/refunds", timeout=0.3)
    assert got == ["GET /orders", "POST /search", "POST /oauth/token"]
    assert "sent POST /orders/{id}/refunds to http://shop.test" in str(seen.failures[0])


def test_with_a_reset_it_goes_through(far_away):
    with fronted(far_away[0], reset="true") as seen:
        requests.delete(f"{seen.url}/orders/7")
    assert (far_away[1], seen.failures) == (["DELETE /orders/7"], [])


def test_a_servers_write_after_its_episode_is_held_back_too(far_away):
    with in_background(front_of("SHOP_URL")) as front:
        address = front.variables({"SHOP_URL": far_away[0]})["SHOP_URL"]
        with serving(front):
            pass
        with pytest.raises(requests.ConnectionError):
            requests.post(f"{address}/refunds")
        with pytest.raises(UsageError, match="held it back"):
            serving(front).__enter__()
    assert far_away[1] == []


def test_a_request_past_the_limit_stops_the_run(monkeypatch):
    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 10)
    with in_background(listening(echo)) as url, fronted(url) as seen, pytest.raises(requests.ConnectionError):
        requests.post(f"{seen.url}/a", data=b"x" * 11)
    assert "past the limit" in str(seen.failures[0])
