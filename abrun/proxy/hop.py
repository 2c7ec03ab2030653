"""One request to a service and its reply, passed on as they are: the same headers, and the same bytes in each body."""

import asyncio
import sys
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from http.client import responses

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from abrun.models.proxies import proxy_for
from abrun.proxy.server import HOP_BY_HOP, MAX_HEADER_BYTES, MAX_REPLY_BYTES, read_pieces
from abrun.proxy.tunnels import trusted

Headers = Iterable[tuple[bytes, bytes]]
_HOP_BY_HOP = {name.encode() for name in HOP_BY_HOP}
_BODILESS = (204, 304)
# Shorter than any usual server's, so that no request is sent on a connection that the service is closing.
_IDLE_SECONDS = 1.0
_LARGE_BLOCK_BYTES = 16 * 2**20


@dataclass(slots=True)
class ServiceRequest:
    method: str
    origin: URL
    path: str
    query: str
    """`path` and `query` are as the client wrote them, with their escapes."""
    headers: CIMultiDict[str]
    pieces: list[bytes]
    """The body as it came. Joining a large one would cost as much as the rest of the hop."""

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)

    @staticmethod
    async def read(request: web.BaseRequest, origin: URL) -> "ServiceRequest":
        headers = CIMultiDict(
            (name.decode(), _header_text(value))
            for name, value in request.raw_headers
            if name.lower() not in _HOP_BY_HOP
        )
        url, pieces = request.rel_url, await read_pieces(request) if request.body_exists else []
        return ServiceRequest(request.method, origin, url.raw_path, url.raw_query_string, headers, pieces)


def _header_text(value: bytes) -> str:
    """aiohttp writes headers only in UTF-8, and would leave a Latin-1 letter out."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


class ServiceReply:
    """A reply whose body may still be on its way. It stays compressed."""

    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        self.status, self.reason, self.headers = answer.status, answer.reason or "", answer.headers
        self.raw_headers: Headers = answer.raw_headers
        self.held: list[bytes] = []
        """What has been read of the body and not yet passed on."""
        self.ended = self.broke = self.is_being_passed = False
        self._answer = answer
        self.read_ready()

    def read_ready(self) -> None:
        """Hold what has come already."""
        if not (content := self._answer.content).exception():
            self.held.append(content.read_nowait())
            self.ended = content.at_eof()

    async def read(self) -> bytes:
        """The next piece of the body, which is also held. Empty at the end."""
        try:
            piece = await self._answer.content.readany()
        except aiohttp.ClientError:
            piece, self.broke = b"", True
        self.ended = self.broke or self._answer.content.at_eof()
        self.held.append(piece)
        return piece

    async def hold(self, seconds: float | None) -> None:
        """Read the whole body. One of unknown length may be an endless stream, and is read for `seconds` only."""
        size = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(None if "content-length" in self.headers else seconds):
                while not self.ended and size <= MAX_REPLY_BYTES:
                    size += len(await self.read())

    def close(self) -> None:
        self._answer.release()


class _Dropped(Exception):
    """Takes the place of the errors after which aiohttp would send a request a second time."""


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _Dropped from None


async def _one_by_one(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


class NoReply(Exception):
    def __init__(self, error: Exception) -> None:
        self.unsent = isinstance(
            error,
            aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError,
        )
        """No connection was made, so the service never saw the request."""
        # Any other error's text may quote the URL, whose query may hold a key.
        cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None)
        super().__init__(str(cause or type(error).__name__))


class Forwarder:
    """A run's connections to the services."""

    def __init__(self) -> None:
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it maps new pages for
        # every piece of a large body, which costs as much as the rest of the hop.
        bytes(_LARGE_BLOCK_BYTES)
        self.trusted = cache(trusted)
        self.proxy_for = lru_cache(maxsize=1024)(proxy_for)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            auto_decompress=False,
            max_field_size=MAX_HEADER_BYTES,
            read_bufsize=2**20,
            middlewares=[_only_once],
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: ServiceRequest) -> ServiceReply:
        """Returns once the reply's head has come."""
        target = f"{request.path}?{request.query}" if request.query else request.path
        try:
            answer = await self._session.request(
                request.method,
                URL(f"{request.origin}{target}", encoded=True),
                data=_one_by_one(request.pieces) if len(request.pieces) > 1 else request.body or None,
                headers=request.headers,
                allow_redirects=False,
                proxy=self.proxy_for(request.origin),
                ssl=self.trusted() if request.origin.scheme == "https" else True,
            )
        except (aiohttp.ClientError, _Dropped) as error:
            raise NoReply(error) from None
        return ServiceReply(answer)


class Caller(web.StreamResponse):
    """The client's end of a request. It writes the reply itself, since aiohttp would add headers of its own."""

    def __init__(
        self,
        request: web.BaseRequest,
        relink: Callable[[Headers], Headers] | None = None,
        by_proxy: bool = False,
    ) -> None:
        super().__init__()
        self.has_begun = False
        self._request, self._writer, self._relink = request, request.writer, relink
        self._stays_open = request.keep_alive
        self._by_proxy = by_proxy
        self._has_body = request.method != "HEAD"

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        await self._writer.write_eof()

    async def pass_on(self, reply: ServiceReply, seen: Callable[[bytes], object] = len) -> None:
        """The rest of the reply, as it comes. If the service breaks off, so does the connection."""
        reply.is_being_passed = True
        try:
            while True:
                await self.pass_held(reply, seen)
                if reply.ended:
                    break
                await reply.read()
        finally:
            reply.close()
        if reply.broke:
            self.drop()

    async def pass_held(self, reply: ServiceReply, seen: Callable[[bytes], object] = len) -> None:
        pieces, reply.held = reply.held, []
        for piece in pieces:
            seen(piece)
        if not self.has_begun:
            length_is_known = "content-length" in reply.headers or reply.status in _BODILESS
            first = pieces.pop(0) if pieces else b""
            await self._begin(reply.status, reply.reason, reply.raw_headers, length_is_known, first)
        for piece in pieces:
            await self.write(piece)

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        """A reply that is not the service's."""
        sized = (*headers, (b"Content-Length", b"%d" % len(body)))
        await self._begin(status, responses.get(status, ""), sized, True, body)

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and self._has_body:
            await self._writer.write(data)

    def drop(self) -> None:
        self._stays_open = False
        if transport := self._request.transport:
            # Behind a proxy, urllib3 takes a close without one byte for a failure to connect, and then repeats even
            # a POST. curl and Go repeat a request after just such a close, as they would with the real service.
            agent = self._request.headers.get("user-agent", "")
            if self._by_proxy and not self.has_begun and not agent.startswith(("curl/", "Go-http-client/")):
                transport.write(b"HTTP/1.1 ")
            transport.close()

    async def _begin(
        self, status: int, reason: str, headers: Headers, length_is_known: bool, first: bytes
    ) -> None:
        """The head goes out with the `first` of the body where it can, so that the client is woken once."""
        self.has_begun = True
        lines = [f"HTTP/1.1 {status} {reason}".encode(errors="surrogateescape")]
        headers = self._relink(headers) if self._relink else headers
        lines += [name + b": " + value for name, value in headers if name.lower() not in _HOP_BY_HOP]
        is_old = self._request.version < aiohttp.HttpVersion11
        chunked = self._has_body and not (length_is_known or is_old)
        self._stays_open &= not is_old
        lines += [b"Transfer-Encoding: chunked"] * chunked + [b"Connection: close"] * (not self._stays_open)
        await self._writer.write(
            b"\r\n".join((*lines, b"", first if self._has_body and not chunked else b""))
        )
        if chunked:
            self._writer.enable_chunking()
            await self.write(first)


def decompressed(body: bytes, coding: str, limit: int) -> bytes | None:
    """The first `limit` bytes of a body that may be cut short. None if it can't be decompressed."""
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body[:limit]
    with suppress(Exception):  # Each library has an error of its own.
        if coding in ("gzip", "x-gzip", "deflate"):
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, limit)
        if coding == "br":
            import brotli  # type: ignore[import-untyped]

            return bytes(brotli.Decompressor().process(body, output_buffer_limit=limit)[:limit])
        if coding == "zstd":
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd
            return zstd.ZstdDecompressor().decompress(body, limit)
    return None
