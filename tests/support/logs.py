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


def codex_lines(*numbers, **meta):
    """A turn for each number, of which the second fails. Codex sends each token count twice."""
    lines = [("session_meta", {"id": "s", **meta}), ("turn_context", {"model": "m"})]
    for n in numbers:
        tokens = {"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 5}
        counted = {"type": "token_count", "info": {"total_token_usage": {"n": n}, "last_token_usage": tokens}}
        call = {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": f"call_{n}"}
        output = json.dumps({"output": "no error", "metadata": {"exit_code": int(n == 2)}})
        lines += [
            ("response_item", {"type": "reasoning", "summary": [], "encrypted_content": f"e{n}"}),
            ("response_item", {"type": "web_search_call", "status": "completed", "id": f"w{n}"}),
            ("response_item", call),
            ("event_msg", counted),
            ("response_item", {"type": "function_call_output", "call_id": f"call_{n}", "output": output}),
            ("event_msg", counted),
            ("compacted", {"replacement_history": [call]}),
        ]
    return [{"type": kind, "payload": payload} for kind, payload in lines]


def _gemini_call(status, response):
    result = [{"functionResponse": {"id": status, "name": "read_file", "response": response}}]
    return {"id": status, "name": "read_file", "args": {"n": status}, "status": status, "result": result}


GEMINI_SESSION = {
    "sessionId": "s",
    "projectHash": "p",
    "messages": [
        {"id": "1", "type": "user", "content": [{"text": "Hi"}]},
        {"id": "2", "type": "gemini", "content": "Wait.", "tokens": {"input": 9, "output": 1, "thoughts": 2}},
        {
            "id": "3",
            "type": "gemini",
            "content": "",
            "toolCalls": [
                _gemini_call("success", {"output": "Error: this file's first line"}),
                _gemini_call("error", {"error": "no"}),
                _gemini_call("cancelled", {"error": "[Operation Cancelled]"}),
            ],
        },
    ],
}
GEMINI_REQUEST = {
    "tools": [{"functionDeclarations": [WEATHER]}],
    "contents": [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": {"City": "Oslo"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"error": "no"}}}]},
    ],
}
_STEP = {
    "source": "agent",
    "message": "",
    "tool_calls": [{"tool_call_id": "1", "function_name": "weather", "arguments": {}}],
    "observation": {"results": [{"source_call_id": "1", "content": "no", "extra": {"is_error": True}}]},
    "metrics": {"prompt_tokens": 9, "completion_tokens": 1, "cost_usd": 0.5},
}
ATIF = {
    "schema_version": "ATIF-v1.7",
    "agent": {"name": "a", "tool_definitions": [{"type": "function", "function": WEATHER}]},
    "steps": [{**_STEP, "is_copied_context": True}, {"source": "user", "message": "Go on."}, _STEP],
    "subagent_trajectories": [{"schema_version": "ATIF-v1.7", "steps": [_STEP]}],
}
