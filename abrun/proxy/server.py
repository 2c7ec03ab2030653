"""The HTTP on both sides: a loopback server that routes, limits and forwards. A subclass judges."""

import logging
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from pydantic_core import to_json

from abrun.errors import UsageError
from abrun.proxy import routes
from abrun.proxy.routes import Address
from abrun.wires.base import Wire

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REPLY_BYTES = 256 * 2**20
_MAX_HEADER_BYTES = 65_536
_HOP_BY_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("content-length", "content-encoding", "accept-encoding"),
    *("x-http-method-override", "x-http-method", "x-method-override"),
}
_TOO_LARGE = f"The request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB."
_UNGUARDED = (
    "{} could return a tool call that the guard can't judge. It guards POST /v1/chat/completions,"
    " /v1/responses, /v1/messages and Gemini's generateContent,"
    " and passes model lists, token counts, embeddings, audio and images."
)

# aiohttp's message for a malformed request quotes the offending header, which may be the key.
_SILENT = logging.Logger("abrun.guard.http", logging.CRITICAL + 1)


class Refusal(Exception):
    """The gateway's own answer to a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"abrun guard: {message}")
        self.status = status


class Proxy(ABC):
    url: str
    _session: aiohttp.ClientSession

    @abstractmethod
    def address(self, request: web.BaseRequest) -> Address: ...

    @abstractmethod
    async def guard(self, request: web.BaseRequest, wire: Wire, raw: bytes) -> web.StreamResponse: ...

    @asynccontextmanager
    async def serving(self, port: int = 0) -> AsyncIterator[str]:
        """Yields the base URL."""
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            raise UsageError(
                f"Can't listen on port {port}: {error.strerror}. Choose another --port."
            ) from None
        server = web.Server(
            self._answer,
            handler_cancellation=True,
            access_log=None,
            logger=_SILENT,
            max_field_size=_MAX_HEADER_BYTES,
            read_bufsize=2**20,
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            max_field_size=_MAX_HEADER_BYTES,
        )
        try:
            await runner.setup()
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            await web.SockSite(runner, listener, backlog=1024).start()
            yield self.url
        finally:
            await runner.cleanup()
            await self._session.close()
            listener.close()

    async def route(self, request: web.BaseRequest) -> web.StreamResponse:
        method, path = request.method, request.rel_url.raw_path
        if request.headers.get("upgrade", "").lower() == "websocket":
            # Codex falls back to HTTP at once on this status, and on no other.
            raise Refusal(426, _UNGUARDED.format("A websocket"))
        if wire := routes.wire_of(method, path):
            if path.endswith(":streamGenerateContent") and request.query.get("alt") != "sse":
                raise Refusal(400, "Add ?alt=sse to the URL, as Google's SDKs do.")
            return await self.guard(request, wire, await _body(request))
        if not routes.is_harmless(method, path):
            raise Refusal(403, _UNGUARDED.format(f"{method} {path[:200]}"))
        async with self.upstream(request, await _body(request)) as answer:
            return whole(answer, await read_reply(answer))

    @asynccontextmanager
    async def upstream(
        self, request: web.BaseRequest, body: bytes, path: str | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The request, sent on with `body`. Leaving early closes the connection, which cancels the call."""
        address = self.address(request)
        url = address.of(path or request.rel_url.raw_path, request.rel_url.raw_query_string)
        headers = forwarded(request.headers)
        headers["Accept-Encoding"] = "identity"
        try:
            async with self._session.request(
                request.method,
                url,
                data=body or None,
                headers=headers,
                allow_redirects=False,
                proxy=address.proxy,
            ) as answer:
                if 300 <= answer.status < 400 and "location" in answer.headers:
                    message = f"{address} redirects the client past the guard. Name its final URL."
                    raise Refusal(502, message)
                yield answer
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UpstreamFailure(address, error) from None

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self.route(request)
        except Refusal as refusal:
            body = to_json(Wire.error(str(refusal), refusal.status))
            return web.Response(status=refusal.status, body=body, content_type="application/json")


class UpstreamFailure(Refusal):
    def __init__(self, address: Address, error: Exception) -> None:
        self.unreachable = isinstance(error, aiohttp.ClientConnectorError)
        # The error's own text may quote the URL, whose query may hold a key.
        what = "can't be reached" if self.unreachable else "broke off"
        super().__init__(502, f"{address} {what} ({type(error).__name__}).")


def forwarded(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP])


def whole(answer: aiohttp.ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, body=body, headers=forwarded(answer.headers))


def is_stream(answer: aiohttp.ClientResponse, asked: object) -> bool:
    return answer.content_type == "text/event-stream" or bool(asked and "json" not in answer.content_type)


async def reply_chunks(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in answer.content.iter_any():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise Refusal(
                502, f"The upstream's reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MiB."
            )
        yield chunk


async def read_reply(answer: aiohttp.ClientResponse) -> bytes:
    return b"".join([chunk async for chunk in reply_chunks(answer)])


async def _body(request: web.BaseRequest) -> bytes:
    """Decompressed, and measured as such."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise Refusal(413, _TOO_LARGE)
    if request.headers.get("content-encoding", "").lower() not in (
        "",
        "identity",
        "gzip",
        "deflate",
        "br",
        "zstd",
    ):
        raise Refusal(415, "The request's Content-Encoding is unknown. Send it plain, or with gzip.")
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        async for chunk in request.content.iter_any():
            size += len(chunk)
            if size > MAX_REQUEST_BYTES:
                raise Refusal(413, _TOO_LARGE)
            chunks.append(chunk)
    except web.RequestPayloadError:
        raise Refusal(400, "The request's body is cut short or can't be decompressed.") from None
    return b"".join(chunks)
