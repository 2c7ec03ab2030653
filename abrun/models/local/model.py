"""The `local` route."""

from contextlib import AsyncExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from yarl import URL

from abrun.core.messages import Request
from abrun.errors import UsageError
from abrun.models.base import Exchange, ModelSettings, Wire
from abrun.models.compatible import CompatibleModel
from abrun.models.local.prompt import messages
from abrun.models.local.schema import reply_schema
from abrun.models.local.server import Source, serve, served_name
from abrun.models.local.weights import SMOLLM2

TEMPERATURE = 0.3
MAX_TOKENS = 256
_RECORDED_URL = "http://localhost/v1/chat/completions"


class LocalModel(CompatibleModel):
    wire: Wire = "local"
    concurrency = 1

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings, _RECORDED_URL, None)
        self._source = _source(settings.name)
        self._server = AsyncExitStack()
        self.endpoint = f"{served_name(self._source)} on llama.cpp (xllamacpp {version('xllamacpp')})"

    async def open(self) -> None:
        self._url = URL(await self._server.enter_async_context(serve(self._source))) / "chat/completions"
        await super().open()

    async def close(self) -> None:
        async with self._server:
            await super().close()

    def body(self, request: Request) -> dict[str, Any]:
        temperature = self.settings.temperature
        # Given a one-line task, the model often says that it is done before it has called anything.
        schema = reply_schema(request.tools, may_answer=bool(request.turns))
        return {
            "model": served_name(self._source),
            "messages": messages(request),
            "response_format": {
                "type": "json_schema",
                "json_schema": {"schema": schema},
            },
            "temperature": TEMPERATURE if temperature is None else temperature,
            "max_tokens": self.settings.max_tokens or MAX_TOKENS,
            "seed": request.seed % (2**32 - 1),  # llama.cpp takes 32 bits, and all ones means random.
        }

    async def send(self, request: Request) -> Exchange:
        return replace(await super().send(request), uri=_RECORDED_URL)


def _source(name: str) -> Source:
    if name == "local":
        return SMOLLM2
    path = Path(name.removeprefix("local/")).expanduser()
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(
            f"Can't read the model {path}: {error.strerror}. "
            "Write local/PATH.gguf, with two slashes before an absolute path."
        ) from None
    if magic != b"GGUF":
        raise UsageError(f"{path} is not a GGUF file. Give a .gguf model, or `local` for the built-in one.")
    return path.absolute()
