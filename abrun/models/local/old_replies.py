"""Replies on the `local` wire, which only runs of `abrun.result/1` hold.

Each is `{"step", "name", "arguments"}` or `{"step", "name": "answer", "text"}`.
"""

import json
from typing import Any

import orjson

from abrun.core.messages import Reply
from abrun.tools.calls import Call
from abrun.wires.chat import reply as chat_reply


def parse(body: dict[str, Any]) -> Reply:
    reply = chat_reply.parse(body)
    reply.echo = None
    if reply.finish != "stop":
        return reply
    try:
        said = orjson.loads(reply.text)
    except ValueError:
        said = None
    match said:
        case {"step": str(step), "name": str(name), "arguments": dict(arguments)}:
            reply.text, reply.calls = step, [Call(name, json.dumps(arguments, ensure_ascii=False))]
        case {"name": "answer", "text": str(answer)}:
            reply.text, reply.finish = answer, "stop" if answer.strip() else "empty"
        case _:
            reply.finish = "malformed"
    return reply
