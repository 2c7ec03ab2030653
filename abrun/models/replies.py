"""A reply is always read from the recorded exchange, so a live run and its replay can't read it differently."""

from typing import Any

import orjson
from pydantic_core import from_json

from abrun.models import gemini_wire, openai_wire
from abrun.models.base import Exchange, Reply
from abrun.models.failures import ProviderError
from abrun.models.local import wire as local_wire

_PARSERS = {
    "openai": openai_wire.parse,
    "translated": openai_wire.parse,
    "gemini": gemini_wire.parse,
    "local": local_wire.parse,
}


def read_reply(exchange: Exchange) -> Reply:
    try:
        # Gemini's arguments are JSON in the body itself, where orjson would round a large id.
        loads: Any = from_json if exchange.wire == "gemini" else orjson.loads
        return _PARSERS[exchange.wire](exchange.translation or loads(exchange.response_body))
    except (ValueError, LookupError, TypeError, AttributeError):
        start = " ".join(exchange.response_body.split())[:200]
        raise ProviderError("transient", f"The server's answer is not a model's reply: {start}") from None
