"""The local model's replies: `{"step": …, TOOL: {arguments}}` or `{"step": …, "answer": "…"}`.

Stored cassettes are read by this module, so it must go on reading every form that it ever read.
"""

from typing import Any

import orjson

from abrun.models import openai_wire
from abrun.models.base import Reply
from abrun.tools.calls import Call


def parse(body: dict[str, Any]) -> Reply:
    reply = openai_wire.parse(body)
    reply.echo = None
    if reply.finish != "stop":
        return reply
    try:
        (_, step), (name, value) = orjson.loads(reply.text).items()
    except (ValueError, AttributeError):
        step = name = value = None
    # The value's type tells the two forms apart, so a tool may be called `answer`.
    if isinstance(step, str) and isinstance(value, dict):
        reply.text, reply.calls = step, [Call(name, orjson.dumps(value).decode())]
    elif name == "answer" and isinstance(value, str):
        reply.text, reply.finish = value, "stop" if value.strip() else "empty"
    else:
        reply.finish = "malformed"
    return reply
