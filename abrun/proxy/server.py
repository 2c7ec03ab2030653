"""The HTTP on both sides: listening on loopback, and forwarding within limits."""

import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from pydantic_core import to_json

from abrun.errors import UsageError
from abrun.proxy.routes import Address
from abrun.wires.base import Wire

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
EVENTS = "text/event-stream"
JSON = "application/json"
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REPLY_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 65_536
HOP_BY_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_NOT_FORWARDED = {
    *HOP_BY_HOP,
    *("content-length", "content-encoding", "accept-encoding"),
    *("x-http-method-override", "x-http-method", "x-method-override"),
}
_ENCODINGS = ("", "identity", "gzip", "deflate", "br", "zstd")
_TOO_LARGE = f"The request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB."
# aiohttp's message for a malformed request quotes the offending header, which may be the key.
_SILENT = logging.Logger("abrun.guard.http", logging.CRITICAL + 1)


class Refusal(Exception):
    """The gateway's own answer to a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"abrun guard: {message}")
        self.status = status


class Proxy:
    """Lives as long as a run or a gateway, and keeps its upstream connections open from one episode to the next.

    Each episode is known by a port of its own, since some clients drop the path of a base URL.
    """

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            max_field_size=MAX_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def listening(
        self, handler: Handler, port: int = 0, *, decompress: bool = True
    ) -> AsyncIterator[str]:
        """Yields the base URL whose requests go to `handler`."""

        async def answer(request: web.BaseRequest) -> web.StreamResponse:
            try:
                return await handler(request)
            except Refusal as refusal:
                body = to_json(Wire.error(str(refusal), refusal.status))
                return web.Response(status=refusal.status, body=body, content_type=JSON)

        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            raise UsageError(
                f"Can't listen on port {port}: {error.strerror}. Choose another --port."
            ) from None
        with listener:
            async with running(answer, decompress=decompress) as runner:
                await web.SockSite(runner, listener, backlog=1024).start()
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"

    @asynccontextmanager
    async def forward(
        self, address: Address, request: web.BaseRequest, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The request, sent on with `body`. Leaving early closes the connection, which cancels the call."""
        url = address.of(request.rel_url.raw_path, request.rel_url.raw_query_string)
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
                    raise Refusal(502, f"{address} redirects the client past the guard. Name its final URL.")
                yield answer
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UpstreamFailure(address, error) from None


@asynccontextmanager
async def running(handler: Handler, *, decompress: bool) -> AsyncIterator[web.ServerRunner]:
    """An HTTP server that has no socket yet."""
    server = web.Server(
        handler,
        handler_cancellation=True,
        access_log=None,
        logger=_SILENT,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        read_bufsize=2**20,
        auto_decompress=decompress,
    )
    runner = web.ServerRunner(server, shutdown_timeout=1)
    try:
        await runner.setup()
        yield runner
    finally:
        await runner.cleanup()


class UpstreamFailure(Refusal):
    def __init__(self, address: Address, error: Exception) -> None:
        self.unreachable = isinstance(error, aiohttp.ClientConnectorError)
        # The error's own text may quote the URL, whose query may hold a key.
        what = "can't be reached" if self.unreachable else "broke off"
        super().__init__(502, f"{address} {what} ({type(error).__name__}).")


def forwarded(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict(
        [(name, value) for name, value in headers.items() if name.lower() not in _NOT_FORWARDED]
    )


def whole(answer: aiohttp.ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, body=body, headers=forwarded(answer.headers))


def is_stream(answer: aiohttp.ClientResponse, asked: object) -> bool:
    return answer.content_type == EVENTS or bool(asked and "json" not in answer.content_type)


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


async def read_request(request: web.BaseRequest) -> bytes:
    """Decompressed, and measured as such."""
    if request.headers.get("content-encoding", "").lower() not in _ENCODINGS:
        raise Refusal(415, "The request's Content-Encoding is unknown. Send it plain, or with gzip.")
    return b"".join(await read_pieces(request))


async def read_pieces(request: web.BaseRequest) -> list[bytes]:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise Refusal(413, _TOO_LARGE)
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
    return chunks
