"""One service that `--service` names: where it is, and what a process has sent it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address

from yarl import URL

from abrun.errors import UsageError
from abrun.players.program.remote_mcp import RemoteServer
from abrun.proxy.hop import Forwarder, Headers, NoReply, ServiceReply, ServiceRequest
from abrun.proxy.routes import http_url

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OWN_HOST_ONLY = re.compile(rb";\s*(?:domain=[^;]*|secure(?=\s*(?:;|$)))", re.IGNORECASE)


def named_service(text: str) -> str | URL:
    """A variable's name, or the origin of a URL."""
    text = text.strip()
    if _VARIABLE.fullmatch(name := text.removeprefix("$")):
        return name
    if not (url := http_url(text)):
        raise UsageError(
            "--service takes the name of a variable, such as SHOP_URL, or a URL that starts with http:// or https://."
        )
    if url.user or url.password or url.query_string:
        raise UsageError(
            f"Give --service {url.origin()} without credentials or a query, since it is recorded."
        )
    return url.origin()


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """By its name alone: what a name resolves to can change, or be a tunnel's end."""
    with suppress(ValueError):
        return (address := ip_address(host)).is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


@dataclass(eq=False)
class Service:
    name: str
    """The variable, or the origin."""
    origin: URL
    forwarder: Forwarder
    resets: bool
    url: URL | None = None
    """What its variable held."""
    address: str = ""
    """The origin that stands for the service in its variable. Empty for one that is named by its URL."""
    mcp: RemoteServer = field(default_factory=RemoteServer)
    tunnels: int = 0
    unreachable: str = ""
    """Why the last connection could not be made."""

    @property
    def base(self) -> str:
        return self.url.raw_path.rstrip("/") if self.url else ""

    def allow_write(self, name: str) -> None:
        if not (self.resets or is_loopback(self.origin.host or "")):
            raise UsageError(
                f"The agent sent {name} to {self.origin}, which is not on this machine. abrun held it back, since a"
                " run repeats each write many times. Point the agent at a test copy of the service and give --reset"
                " COMMAND, which puts that back as it was (`--reset true` if nothing needs it). If the request only"
                f' reads, say so in a --policy file: tools."{name}".effect = "read"'
            )

    def check_reached(self) -> None:
        """After an episode. A service that really is down is no finding about the agent."""
        if self.unreachable:
            raise UsageError(f"The service {self.name} can't be reached at {self.origin}: {self.unreachable}")

    async def send(self, request: ServiceRequest) -> ServiceReply:
        try:
            reply = await self.forwarder.send(request)
        except NoReply as failure:
            self.unreachable = str(failure) if failure.unsent else ""
            raise
        self.unreachable = ""
        return reply

    def relinked(self, headers: Headers) -> Iterator[tuple[bytes, bytes]]:
        """A client that knows the service by `address` would lose its cookies, and follow a redirect past abrun."""
        for name, value in headers:
            if (lower := name.lower()) in (b"location", b"content-location", b"link"):
                own = re.escape(str(self.origin).encode()) + rb"(?![\w.:@-])"
                value = re.sub(rb"(?:^|(?<=<))" + own, self.address.encode(), value)
            yield name, _OWN_HOST_ONLY.sub(b"", value) if lower == b"set-cookie" else value

    def why_unused(self) -> str:
        if self.address:
            how = (
                f"The client must take its base URL from {self.name} each time that the program starts, and no .env"
                " file may override that. If the address is written in the code, give it instead:"
                f" --service {self.origin}"
            )
        elif self.tunnels:
            how = (
                "The client came to the proxy and then left, so it did not trust the run's certificate. It must take"
                " its roots from SSL_CERT_FILE, REQUESTS_CA_BUNDLE or NODE_EXTRA_CA_CERTS. Or have it read its base"
                " URL from a variable, and give that variable's name, which needs no certificate."
            )
        else:
            how = (
                f"The client must follow {self.origin.scheme.upper()}_PROXY. aiohttp does with trust_env=True, and"
                " fetch from Node 22.21 on. Bare urllib3 never does, nor Go for loopback. Any client works if it"
                " reads its base URL from a variable, and you give that variable's name: --service SHOP_URL"
            )
        return (
            f"No request for {self.name} came to abrun in an episode without a fault, so no fault could happen in"
            f" it, and any request went straight to the service.\n{how}\nIf the agent has no need of this service,"
            " leave it out."
        )
