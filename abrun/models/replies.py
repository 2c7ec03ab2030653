"""A reply is always read from its recorded exchange, so a live run and its replay can't differ on it."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.failures import ProviderError, reports_malformed_call
from abrun.tools.toolbox import Toolbox
from abrun.wires.chat import reply as chat_reply
from abrun.wires.chat.request import own_names
from abrun.wires.gemini import reply as gemini_reply

_PARSERS = {
    "openai": chat_reply.parse,
    "translated": chat_reply.parse,
    "gemini": gemini_reply.parse,
}
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_reply(exchange: Exchange) -> Reply:
    if reports_malformed_call(exchange):
        return Reply(finish="malformed")
    try:
        reply = _PARSERS[exchange.wire](exchange.translation or read_body(exchange.response_body))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise unreadable(exchange) from None
    if (used := reply.usage) and min(used.prompt_tokens, used.completion_tokens, used.cached_tokens) < 0:
        reply.usage = None
    return reply


def with_own_names(exchange: Exchange, tools: Toolbox) -> Exchange:
    """Where a tool was offered under another name, calls to it are read by its own, in a replay too."""
    names = own_names(tools)
    if not names or exchange.status != 200:
        return exchange

    def restore(node: dict[str, Any]) -> dict[str, Any]:
        for call in (node.get("function"), node.get("functionCall")):
            if isinstance(call, dict) and call.get("name") in names:
                call["name"] = names[call["name"]]
        return node

    with suppress(ValueError, TypeError):  # `read_reply` reports a body that can't be read.
        body = exchange.translation or read_body(exchange.response_body)
        return replace(exchange, translation=json.loads(json.dumps(body), object_hook=restore))
    return exchange


def read_body(text: str) -> Any:
    """The standard parser, since a faster one would round a large id or refuse a reply that is paid for."""
    value = json.loads(text.removeprefix("\ufeff"))
    if _SURROGATE.search(text):  # Half an emoji can be neither stored nor sent back.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def unreadable(exchange: Exchange) -> ProviderError:
    start = " ".join(exchange.response_body.split())[:200]
    return ProviderError("unreadable", f"The server's answer is not a model's reply: {start}")
