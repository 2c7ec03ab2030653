"""The proxy behind `HTTPS_PROXY`. A CONNECT is either decrypted, with the run's certificate, or passed through."""

import asyncio
import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import certifi
from aiohttp import web
from yarl import URL

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
)
Line = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_UNREACHABLE = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"
_PIECE_BYTES = 2**18


def _own_roots() -> tuple[Path, ...]:
    """The files of roots that a client would trust without abrun."""
    files = (certifi.where(), ssl.get_default_verify_paths().cafile, *map(os.environ.get, CA_VARIABLES))
    return tuple(dict.fromkeys(Path(file).resolve() for file in files if file and Path(file).is_file()))


def trusted() -> ssl.SSLContext:
    """For abrun's own connections to a service. It trusts what the client would have."""
    context = ssl.create_default_context()
    for file in _own_roots():
        with suppress(ssl.SSLError):  # A client could not use such a file either.
            context.load_verify_locations(file)
    return context


class Authority:
    """A certificate authority for one run. Its key is never written down."""

    def __init__(self, hosts: Iterable[str], bundle: Path) -> None:
        import trustme  # Slow to import, and needed only for an https URL.

        authority = trustme.CA(organization_name="abrun")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*hosts).configure_cert(self.context)
        roots = (file.read_bytes() for file in _own_roots())
        bundle.write_bytes(b"\n".join((authority.cert_pem.bytes(), *roots)))
        self.variables = dict.fromkeys(CA_VARIABLES, str(bundle))


def proxy_variables(
    proxy: str, origins: Iterable[URL], direct: Iterable[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """What sends a client's requests for `origins` to `proxy`, and those for the hosts `direct` past it."""
    origins = list(origins)
    exempt = (environment.get("no_proxy") or environment.get("NO_PROXY") or "").replace(",", " ").split()
    kept = [
        entry for entry in dict.fromkeys((*exempt, *direct)) if not any(_covers(entry, o) for o in origins)
    ]
    variables = {f"{origin.scheme}_proxy": proxy for origin in origins} | {"no_proxy": ",".join(kept)}
    return (
        variables | {name.upper(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
    )


def _covers(entry: str, origin: URL) -> bool:
    """Whether any client could take this entry of NO_PROXY to exempt `origin`. Several ignore a port."""
    with suppress(ValueError):
        return ip_address(origin.host or "") in ip_network(entry, strict=False)
    host = entry.rpartition(":")[0] if entry.count(":") == 1 else entry
    return bool(proxy_bypass_environment(origin.host, {"no": host.removeprefix("*") or "*"}))


def taken_over(request: web.BaseRequest) -> socket.socket:
    """The request's connection, which aiohttp then no longer reads."""
    assert request.transport
    connection: socket.socket = request.transport.get_extra_info("socket").dup()
    request.transport.abort()
    return connection


async def open_tunnel(connection: socket.socket, server: web.Server, authority: Authority | None) -> None:
    """Answer a CONNECT, and hand the requests inside it to `server`. Raises OSError if the handshake fails."""
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, _ESTABLISHED)
    await loop.connect_accepted_socket(server, connection, ssl=authority.context if authority else None)


async def pass_tunnel(connection: socket.socket, origin: URL, proxy: str | None) -> None:
    """Answer a CONNECT with a tunnel that nobody reads. `proxy` is the user's own."""
    reader, writer = await asyncio.open_connection(sock=connection)
    try:
        far = await connected(origin, proxy)
    except OSError:
        writer.write(_UNREACHABLE)
        writer.close()
        return
    writer.write(_ESTABLISHED)
    await splice((reader, writer), far)


async def connected(origin: URL, proxy: str | None) -> Line:
    """A plain connection to `origin`, through the user's own proxy if there is one."""
    if not proxy:
        return await asyncio.open_connection(origin.host, origin.port)
    via = URL(proxy if "://" in proxy else f"http://{proxy}")
    reader, writer = await asyncio.open_connection(via.host, via.port, ssl=via.scheme == "https")
    target = f"{origin.host_subcomponent}:{origin.port}"
    login = b64encode(f"{via.user}:{via.password or ''}".encode()).decode()
    authorization = f"Proxy-Authorization: Basic {login}\r\n" if via.user else ""
    writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n".encode())
    with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]:
            return reader, writer
    writer.close()
    raise ConnectionRefusedError


async def splice(near: Line, far: Line) -> None:
    """Copy bytes both ways until either side closes."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):
                while piece := await reader.read(_PIECE_BYTES):
                    writer.write(piece)
                    await writer.drain()
        finally:
            writer.close()

    await asyncio.gather(copy(near[0], far[1]), copy(far[0], near[1]))


async def pass_upgrade(
    request: web.BaseRequest, origin: URL, proxy: str | None, tls: Callable[[], ssl.SSLContext]
) -> None:
    """Pass on a request for a WebSocket, and then whatever either side sends."""
    far = await connected(origin, proxy)
    if origin.scheme == "https":
        await far[1].start_tls(tls(), server_hostname=origin.host)
    lines = [
        f"GET {request.rel_url.raw_path_qs or '/'} HTTP/1.1\r\nHost: {origin.host_port_subcomponent}".encode(),
        *(name + b": " + value for name, value in request.raw_headers if name.lower() != b"host"),
    ]
    far[1].write(b"\r\n".join((*lines, b"\r\n")))
    transport, reader = request.transport, asyncio.StreamReader()
    assert transport
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    await splice((reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())), far)
