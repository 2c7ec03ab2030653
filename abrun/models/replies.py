"""A reply is always read from its recorded exchange, so a live run and its replay can't differ on it."""

import json
import re
from typing import Any

from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError
from abrun.models.local import wire as local_wire
from abrun.wires.chat import reply as chat_reply
from abrun.wires.gemini import reply as gemini_reply

_PARSERS = {
    "openai": chat_reply.parse,
    "translated": chat_reply.parse,
    "gemini": gemini_reply.parse,
    "local": local_wire.parse,
}
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_reply(exchange: Exchange) -> Reply:
    try:
        reply = _PARSERS[exchange.wire](exchange.translation or read_body(exchange.response_body))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise unreadable(exchange) from None
    if (used := reply.usage) and min(used.prompt_tokens, used.completion_tokens, used.cached_tokens) < 0:
        reply.usage = None
    return reply


def read_body(text: str) -> Any:
    """The standard parser, since a faster one would round a large id or refuse a reply that is paid for."""
    value = json.loads(text.removeprefix("\ufeff"))
    if _SURROGATE.search(text):  # Half an emoji can be neither stored nor sent back.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def unreadable(exchange: Exchange) -> ProviderError:
    start = " ".join(exchange.response_body.split())[:200]
    return ProviderError("unreadable", f"The server's answer is not a model's reply: {start}")
