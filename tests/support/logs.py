"""Small made-up logs for the audit's tests."""

import json
from pathlib import Path

WEATHER = {
    "name": "weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
EFFECTS = """
[tools]
look = { effect = "read", stable = true }
peek = { effect = "read" }
add = { effect = "pure" }
save = { effect = "write" }
"""


def turn(*calls):
    """OpenAI messages for one turn. A call is a name, its arguments, and its result or None."""
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": _text(arguments)}}
        for n, (name, arguments, _) in enumerate(calls)
    ]
    results = [
        {"role": "tool", "tool_call_id": f"c{n}", "content": result}
        for n, (_, _, result) in enumerate(calls)
        if result is not None
    ]
    return [{"role": "assistant", "content": None, "tool_calls": made}, *results]


def user(text="Go on."):
    return [{"role": "user", "content": text}]


def chat(*parts, **fields):
    """An episode. A part is a list of messages, or one call that makes a turn by itself."""
    messages = [m for part in (user(), *parts) for m in (turn(part) if isinstance(part, tuple) else part)]
    return {"messages": messages, **fields}


def write_lines(path, *records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def claude_line(number, *blocks, output=5, model="claude-haiku-4-5", **usage):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": output, **usage}
    message = {"id": f"msg_{number}", "model": model, "role": "assistant", "content": blocks, "usage": usage}
    return {"type": "assistant", "sessionId": "s", "requestId": f"req_{number}", "message": message}


def claude_use(number, name, arguments):
    return {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": arguments}


def claude_result(number, content, **flags):
    block = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": content, **flags}
    return {"type": "user", "sessionId": "s", "message": {"role": "user", "content": [block]}}


def claude_turn(number, name, arguments, content, **flags):
    return [claude_line(number, claude_use(number, name, arguments)), claude_result(number, content, **flags)]


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
