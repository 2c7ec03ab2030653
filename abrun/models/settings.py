"""A model, and how the user wants it asked."""

import json
import os
import re
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator

from abrun.errors import UsageError
from abrun.flags import CommaFlag, Flag
from abrun.models.prices import Price, listed_price, listing

_WITHHELD = "ABRUN_HEADER_"
_REFERENCE = re.compile(r"(?P<scheme>(?i:Bearer|Basic|Token) )?\$\{?(?P<name>[A-Za-z_]\w*)\}?")
_GROUPS = ("extra_body", "generationConfig", "generation_config")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_RESERVED = {
    "abrun writes that part of a request": ("model", "messages", "contents", "tools", "stream"),
    "abrun reads one reply to a request": ("n", "candidate_count", "candidateCount"),
    "it would be stored with the run. Use api_key_env, base_url or headers": (
        *("api_key", "api_base", "base_url", "headers", "extra_headers", "http_options"),
        *("azure_ad_token", "aws_secret_access_key", "aws_session_token", "client_secret"),
    ),
}
# Claude requires a limit. Left to itself, litellm asks for the model's most, which counts against rate limits.
_CLAUDE_REPLY_TOKENS = 8192
THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}
"""Tokens for each reasoning effort, for models that take a number. They are litellm's for Claude."""


def is_local(name: str) -> bool:
    return name == "local" or name.startswith("local/")


class _PriceFlag(CommaFlag):
    def read(self, texts: list[str]) -> Any:
        with suppress(ValueError):
            rates = [float(rate.strip().lstrip("$")) for rate in texts[-1].split(",")]
            if 2 <= len(rates) <= 4:
                return dict(zip(Price.model_fields, rates, strict=False))
        raise UsageError(
            f"--price '{texts[-1]}' should be dollars per million tokens in and out, such as 0.30,2.50."
        )

    def write(self, value: Any) -> list[str]:
        return super().write(list(value.values()))


class _HeaderFlag(Flag):
    def read(self, texts: list[str]) -> object:
        return _by_name(self, ":", texts)

    def write(self, value: Any) -> list[str]:
        return [f"{name}: {text}" for name, text in value.items()]


class _ParameterFlag(Flag):
    def read(self, texts: list[str]) -> object:
        params = _by_name(self, "=", texts)
        for name, text in params.items():
            with suppress(ValueError):  # What isn't JSON is a string.
                params[name] = json.loads(text)
        return params

    def write(self, value: Any) -> list[str]:
        return [f"{name}={json.dumps(each)}" for name, each in value.items()]


def _by_name(flag: Flag, separator: str, texts: list[str]) -> dict[str, str]:
    parts = [text.partition(separator) for text in texts]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UsageError(
            f"{flag.names[0]} takes a name, '{separator}' and a value."
        )  # The text may be a secret.
    return {name.strip(): value.strip() for name, _, value in parts}


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    name: str = Field(min_length=1)
    base_url: Annotated[str | None, Flag("URL", "The server, if not the provider's own.")] = None
    api_key_env: Annotated[str | None, Flag("NAME", "The variable that holds the key.")] = None
    price: Annotated[
        Price | None, _PriceFlag("IN,OUT[,CACHED]", "US dollars per million tokens, in place of the table's.")
    ] = None
    temperature: Annotated[float | None, Field(ge=0), Flag("T", "", default="the provider's")] = None
    max_tokens: Annotated[
        int | None, Field(gt=0), Flag("N", "The longest reply.", default="the provider's")
    ] = None
    reasoning_effort: Annotated[
        str | None, Field(min_length=1), Flag("WORD", "Such as low or high.", default="the provider's")
    ] = None
    params: Annotated[
        dict[str, Any],
        _ParameterFlag("NAME=JSON", "Another request parameter, such as top_p=0.9.", names=("--param",)),
    ] = {}
    headers: Annotated[
        dict[str, str],
        Field(repr=False),
        _HeaderFlag("'NAME: VALUE'", "A request header. '$VARIABLE' reads a variable.", names=("--header",)),
    ] = {}
    """`$NAME` or `Bearer $NAME` reads a variable. No other value is ever stored."""

    @model_validator(mode="before")
    @classmethod
    def _sort_params(cls, given: Any) -> Any:
        """A parameter that abrun has a setting for becomes that setting, so that none can override a cap."""
        if not isinstance(given, dict) or not isinstance(given.get("params"), dict):
            return given
        given, params = dict(given), dict(given["params"])
        for group in _GROUPS:
            if isinstance(params.get(group), dict):
                params |= params.pop(group)
        for name in list(params):
            setting = "max_tokens" if name in _LIMITS else name
            if setting in ("max_tokens", "temperature", "reasoning_effort"):
                given[setting] = params.pop(name)
            for reason, names in _RESERVED.items():
                if name in names:
                    raise ValueError(f"The parameter '{name}' can't be set: {reason}")
        return given | {"params": params}

    def __hash__(self) -> int:
        return hash((self.name, self.base_url))

    @field_serializer("headers", when_used="json")
    def _without_secrets(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: _as_reference(value) for name, value in headers.items()}

    def header_values(self) -> dict[str, str]:
        """The headers as they are sent, with their variables read."""
        return {name.lower(): _header_value(name, value) for name, value in self.headers.items()}

    def known_price(self) -> Price | None:
        if self.price or is_local(self.name):
            return self.price
        return listed_price(self.name, self.params.get("service_tier"), self.base_url)

    def reply_limit(self, affordable: int | None = None) -> int | None:
        """The limit to send with a request, thinking included. None leaves it to the provider."""
        own = self.max_tokens
        if own is None and "claude" in self.name and not self.name.startswith("openai/"):
            own = _CLAUDE_REPLY_TOKENS + self._thinking_budget()
            own = min(own, listing(self.name).get("max_output_tokens", own))
        return min(filter(None, (own, affordable)), default=None)

    def longest_reply(self) -> int | None:
        """In tokens. None where nothing is known to bound it."""
        return self.reply_limit() or listing(self.name).get("max_output_tokens")

    def shortest_limit(self) -> int:
        """Under a lower limit the model would think less than it was asked to."""
        least = self._thinking_budget() + 1
        return min(least, self.max_tokens or least)

    def _thinking_budget(self) -> int:
        thinking = self.params.get("thinking")
        if isinstance(thinking, dict) and isinstance(thinking.get("budget_tokens"), int):
            return int(thinking["budget_tokens"])
        return THINKING_BUDGETS.get(self.reasoning_effort or "", 0) if "claude" in self.name else 0


def _as_reference(value: str) -> str:
    """A value that is written out may be a secret, so a variable that can supply it again stands in its place."""
    if _REFERENCE.fullmatch(value):
        return value
    # Enough digits to tell two values apart, and too few to confirm a guess.
    return f"${_WITHHELD}{sha256(value.encode(errors='replace')).hexdigest()[:4].upper()}"


def _header_value(name: str, value: str) -> str:
    if found := _REFERENCE.fullmatch(value):
        variable = found["name"]
        if not (secret := os.environ.get(variable, "").strip()):
            raise UsageError(
                f"The value of the header {name} was not stored, since it may be a secret. Set {variable} to it."
                if variable.startswith(_WITHHELD)
                else f"The header {name} reads the variable {variable}, which is not set."
            )
        value = (found["scheme"] or "") + secret
    if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
        raise UsageError(f"The header {name!r} holds characters that HTTP doesn't allow.")
    return value.strip()
