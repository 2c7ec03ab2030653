"""Sorts a provider's failures into kinds, which decide whether a request is retried or the run stops."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson

from abrun.models.base import Exchange

Kind = Literal[
    "unreachable",  # retried
    "transient",  # retried: a dropped connection or a 5xx
    "timeout",  # retried, and perhaps billed
    "unreadable",  # retried, and perhaps billed: a 200 that holds no reply
    "rate_limit",  # retried, with less concurrency
    "reworded",  # sent again at once, since the route has learnt how this server wants it
    "quota",  # stops the run, which can be resumed
    "key",
    "model",
    "malformed",  # a stream broke off because the provider could not read the model's call
    "context",  # the episode outgrew the model's window
    "declined",  # a sound request, which the account's limits or the provider's filter never let through
    "rejected",  # this request alone is at fault
]
_LINK = re.compile(r"https?://[^\s\"]+")
_CONTEXT = re.compile(
    r"context.{0,12}(length|size|window|limit)|(prompt|input|string) (is )?too long|maximum prompt length"
    r"|exceeds the maximum number of tokens|too many tokens",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|FAILED_PRECONDITION")
_BAD_MODEL = re.compile(
    r"model.(not.found|not.exist|decommissioned)|(invalid|unknown|not a valid) model\b", re.IGNORECASE
)
_DECLINED = re.compile(r"Request too large for|content_filter|content_policy_violation|invalid_prompt")
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|API usage limits", re.IGNORECASE)
_NO_QUOTA = re.compile(r"per.?(day|month)|limit: 0\b", re.IGNORECASE)
_MONEY = re.compile(r"credit|balance|spend|budget|billing_|usage.limit", re.IGNORECASE)
_SOON = re.compile(r"per.?(sec|min)|(retry|try again) (in|after|shortly)", re.IGNORECASE)
# How Groq, Ollama, llama.cpp, Cohere and Bedrock say that they could not read the call that the model wrote.
_MALFORMED_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|error parsing tool call|Failed to parse input at pos"
    r"|model produced (output that does not match|invalid sequence)|invalid.tool.generation",
    re.IGNORECASE,
)
# For each key of `Model.forms`, the words of an error that rejects it.
_REJECTIONS = {
    "signed": re.compile(r"signature|thinking|thought|reasoning|encrypted", re.IGNORECASE),
    "arguments": re.compile(
        r"(call|function|invalid).{0,20}arguments|arguments.{0,30}JSON|JSONDecodeError|json\.exception"
        r"|Unterminated string|Expecting (value|property|'.' delimiter)|Extra data|item pairs from a mapping",
        re.IGNORECASE,
    ),
}


class ProviderError(Exception):
    def __init__(
        self, kind: Kind, message: str, delay: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(kind, message, delay, status)
        self.status = status
        self.kind = kind
        self.message = message
        self.delay = delay
        """How long the provider asked us to wait, in seconds."""
        self.refusal: Exchange | None = None
        """The provider's answer, where a user's program brought it about. It is recorded, and the program gets it."""

    def __str__(self) -> str:
        return self.message

    @property
    def retryable(self) -> bool:
        return self.kind in ("unreachable", "transient", "timeout", "unreadable", "rate_limit")

    @property
    def maybe_billed(self) -> bool:
        """Whether the model may have written a reply that we never got or could not read."""
        return self.kind in ("timeout", "unreadable")


def refused_form(error: ProviderError, risks: Iterable[str]) -> str | None:
    """Which of `risks`, the keys of `Model.forms`, the provider probably rejected. The first if it doesn't say."""
    if error.kind != "rejected":
        return None
    candidates = list(risks)
    return next(iter(named_forms(error, candidates) or candidates), None)


def named_forms(error: ProviderError, risks: Iterable[str]) -> list[str]:
    return [risk for risk in risks if _REJECTIONS[risk].search(error.message)]


def reports_malformed_call(exchange: Exchange) -> bool:
    """Whether an error response means that the model wrote an unparsable call, which counts as its reply."""
    return exchange.status in (400, 422, 424, 500) and bool(_MALFORMED_CALL.search(exchange.response_body))


def raise_for_status(exchange: Exchange) -> None:
    if error := failure_in(exchange):
        raise error


def failure_in(exchange: Exchange) -> ProviderError | None:
    status = exchange.status
    if status == 200 or reports_malformed_call(exchange):
        return None
    where = f" at {urlsplit(exchange.uri).path}" if status in (404, 405) else ""
    message = f"HTTP {status}{where}: {message_in(exchange.response_body)}"
    return ProviderError(_kind(exchange), message, _delay(exchange), status)


def failure_in_stream(exchange: Exchange, error: str) -> ProviderError:
    """The failure that a stream's `error` event reports. It has no status of its own, so it may be a passing one."""
    as_refusal = replace(exchange, status=400, response_body=error)
    kind = "malformed" if reports_malformed_call(as_refusal) else _kind(as_refusal)
    return ProviderError(
        kind if kind in ("malformed", "context", "quota") else "unreadable", message_in(error)
    )


def _kind(exchange: Exchange) -> Kind:
    # A link's words are about its page, and not about this failure.
    status, said = exchange.status, _LINK.sub("", exchange.response_body)
    if status in (400, 413, 429) and _DECLINED.search(said):
        return "declined"
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(said)):
        return "quota"
    if status == 429:
        # A rate limit may advertise a paid plan, but it also says when it will lift.
        lifts = _delay(exchange) is not None or _SOON.search(said)
        return "quota" if _NO_QUOTA.search(said) or (_MONEY.search(said) and not lifts) else "rate_limit"
    if status in (401, 403) or _BAD_KEY.search(said):
        return "key"
    if status in (404, 405) or status < 400 or (status == 400 and _BAD_MODEL.search(said)):
        return "model"
    if status in (408, 424) or (status >= 500 and not _rejects_arguments(exchange)):
        return "transient"
    return "context" if status == 413 or _CONTEXT.search(said) else "rejected"


def _rejects_arguments(exchange: Exchange) -> bool:
    """llama.cpp and vLLM answer 500 to a history with broken arguments, which no retry will change."""
    return exchange.status == 500 and bool(
        _REJECTIONS["arguments"].search(message_in(exchange.response_body))
    )


def message_in(body: str) -> str:
    """The provider's own words in an error's body, on one line."""
    try:
        error: Any = orjson.loads(body)["error"]
        text = str(error["message"] if isinstance(error, dict) else error)
        # The error of the provider behind OpenRouter.
        if isinstance(error, dict) and "raw" in (error.get("metadata") or ()):
            text += f": {error['metadata']['raw']}"
    except (ValueError, LookupError, TypeError):
        text = body
    return " ".join(text.split())[:400]


def _delay(exchange: Exchange) -> float | None:
    if found := re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', exchange.response_body):
        return float(found[1])
    header = exchange.headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return max(0.0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
