"""The `local` route: an OpenAI chat request in, a chat completion out."""

import asyncio
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from yarl import URL

from abrun.core.episode import Usage
from abrun.core.messages import Request
from abrun.errors import UsageError, describe
from abrun.models import http
from abrun.models.base import Exchange, Model
from abrun.models.compatible import chat_parameters
from abrun.models.local.prompt import END_OF_CALL, Prompt, prompt_for
from abrun.models.local.server import CONTEXT_TOKENS, ModelSource, serve, served_name
from abrun.models.local.weights import SMOLLM3, Checkpoint, notify
from abrun.models.replies import read_body, with_own_names
from abrun.models.settings import ModelSettings
from abrun.tools.toolbox import Toolbox
from abrun.wires import CHAT
from abrun.wires.base import as_object
from abrun.wires.chat import request as chat_request
from abrun.wires.document import Json

TEMPERATURE = 0.3
MAX_TOKENS = 512
_EPISODE_TOKENS = 3072
"""The context to allow at first for an episode's turns, after its prompt."""
_MAX_BYTES_PER_TOKEN = 6
_CHAT_ONLY = ("messages", "tools", "tool_choice", "response_format", "stop")
_RECORDED_URL = "http://localhost/v1/chat/completions"


class LocalModel(Model):
    concurrency = 1

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._source = _source(settings.name)
        self._name = served_name(self._source)
        self.endpoint = f"{self._name} on llama.cpp (xllamacpp {version('xllamacpp')})"
        self._reply_tokens = settings.max_tokens or MAX_TOKENS
        self._longest_prompt = ""
        self._context = CONTEXT_TOKENS
        self._max_context = self._source.context_tokens if isinstance(self._source, Checkpoint) else None
        self._running = AsyncExitStack()
        self._session: aiohttp.ClientSession | None = None
        self._lock = asyncio.Lock()

    def fit(self, system: str, prompt: str, tools: Toolbox) -> None:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        opening = prompt_for({"messages": messages, "tools": chat_request.tool_list(tools)}).text
        self._longest_prompt = max(self._longest_prompt, opening, key=len)
        self._require_room(len(opening) // _MAX_BYTES_PER_TOKEN)

    async def open(self) -> None:
        await self._start()
        counted = await self._post("tokenize", {"content": self._longest_prompt})
        tokens = len(read_body(counted.response_body)["tokens"])
        self._require_room(tokens)
        await self._grow_context(tokens + _EPISODE_TOKENS)

    async def close(self) -> None:
        self._session = None
        await self._running.aclose()

    def forms(self, request: Request) -> Mapping[str, Sequence[str]]:
        return {} if isinstance(self._source, Checkpoint) else chat_request.forms(request)

    async def send(self, request: Request) -> Exchange:
        fixed = {"model": self._name, "temperature": TEMPERATURE, **chat_parameters(self._settings)}
        limit = min(self._reply_tokens, request.max_tokens or self._reply_tokens)
        sampling = {"max_tokens": limit, "seed": fixed.get("seed", request.seed)}
        exchange = await self.chat(chat_request.encoded(request, fixed, sampling))
        return with_own_names(exchange, request.tools)

    async def choose(self, request: Request, words: Sequence[str]) -> Exchange:
        """Answer with the likeliest of `words`. A user's own model is left free, since it may have to think first."""
        fixed: Json = {"model": self._name, "temperature": 0}
        if isinstance(self._source, Checkpoint):
            fixed["grammar"] = "root ::= " + " | ".join(f'"{word}"' for word in words)
        return await self.chat(chat_request.encoded(request, fixed, {}))

    async def chat(self, request: bytes, seed: int = 0) -> Exchange:
        """Answer any OpenAI chat request, streamed or not. `seed` is used if the request has none."""
        sent = request.decode(errors="replace")
        try:
            body = read_body(sent)
            prompt = prompt_for(body) if isinstance(self._source, Checkpoint) else None
            options = self._options(body, seed)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = {"error": {"message": f"The local model can't read this request: {describe(error)}"}}
            return Exchange("openai", _RECORDED_URL, sent, 400, orjson.dumps(problem).decode())
        async with self._lock:
            if self._session is None:  # A restart was cancelled.
                await self._start()
            while True:
                exchange = await self._generate(options, prompt)
                if not await self._grow_context(self._tokens_wanted(exchange)):
                    break
        text, kind = exchange.response_body, "application/json"
        if exchange.status == 200 and body.get("stream"):
            text, kind = b"".join(CHAT.events(read_body(text))).decode(), "text/event-stream"
        return Exchange("openai", _RECORDED_URL, sent, exchange.status, text, {"content-type": kind})

    def _options(self, body: Json, seed: int) -> Json:
        given = {name: value for name, value in body.items() if value is not None}
        limit = given.pop("max_completion_tokens", given.get("max_tokens", self._reply_tokens))
        given.pop("stream_options", None)
        # llama.cpp takes 32 bits, and all ones means random.
        seed = int(given.get("seed", seed)) % (2**32 - 1)
        return {"temperature": TEMPERATURE, **given, "max_tokens": limit, "seed": seed, "stream": False}

    async def _generate(self, options: Json, prompt: Prompt | None) -> Exchange:
        if prompt is None:
            return await self._post("v1/chat/completions", options)
        stops = options.get("stop", [])
        job = {name: value for name, value in options.items() if name not in _CHAT_ONLY}
        job |= {"prompt": prompt.text, "stop": stops if prompt.name_prefix is None else [END_OF_CALL]}
        if prompt.schema and prompt.name_prefix is None:
            job["json_schema"] = prompt.schema
        exchange = await self._post("completion", job)
        if exchange.status != 200:
            return exchange
        answer = self._completion(prompt, read_body(exchange.response_body), options["seed"])
        return replace(exchange, response_body=orjson.dumps(answer).decode())

    def _completion(self, prompt: Prompt, result: Json, seed: int) -> Json:
        reply = prompt.read(result["content"])
        name = f"{zlib.crc32(prompt.text.encode(), seed):08x}"
        reply.calls = [replace(call, id=f"call_{name}") for call in reply.calls]
        reply.finish = "cut_off" if result["stop_type"] == "limit" else "stop"
        reply.served_model = self._name
        reply.usage = Usage(
            result["tokens_evaluated"], result["tokens_predicted"], result["timings"]["cache_n"]
        )
        return CHAT.write_reply(reply, name) | {"timings": result["timings"]}

    def _tokens_wanted(self, exchange: Exchange) -> int:
        """The context size that this request needs if the present one was too small, or else 0."""
        body = as_object(exchange.response_body)
        used = body.get("usage", {}).get("total_tokens") or body.get("error", {}).get("n_prompt_tokens", 0)
        return used + self._reply_tokens if used >= self._context - 1 else 0

    async def _grow_context(self, tokens: int) -> bool:
        """Restart the server with room for `tokens` if need be. It starts small, since unused room takes memory."""
        wanted = min(1 << tokens.bit_length(), self._max_context or self._context)
        if tokens <= self._context or wanted <= self._context:
            return False
        self._context = wanted
        await self.close()
        await self._start()
        return True

    async def _start(self) -> None:
        self._url = URL(await self._running.enter_async_context(serve(self._source, self._context))).origin()
        session = await self._running.enter_async_context(http.session(self._url))
        if self._max_context is None:
            self._max_context = (await _get(session, self._url / "v1/models"))["data"][0]["meta"][
                "n_ctx_train"
            ]
            self._context = min(self._context, self._max_context)
            if not (await _get(session, self._url / "props"))["chat_template_caps"]["supports_tool_calls"]:
                notify(f"The chat template of {self._name} has no place for tool calls, so expect none.")
        self._session = session

    async def _post(self, path: str, body: Json) -> Exchange:
        assert self._session
        return await http.post(self._session, self._url / path, orjson.dumps(body))

    def _require_room(self, tokens: int) -> None:
        if self._max_context and tokens + min(self._reply_tokens, MAX_TOKENS) > self._max_context:
            raise UsageError(
                f"A task's prompt and tools take at least {tokens:,} tokens, which leaves no room for a reply "
                f"in the context of {self._name}, {self._max_context:,} tokens. Shorten them, or use another model."
            )


async def _get(session: aiohttp.ClientSession, url: URL) -> Any:
    async with session.get(url) as response:
        return await response.json()


def _source(name: str) -> ModelSource:
    if name == "local":
        return SMOLLM3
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
