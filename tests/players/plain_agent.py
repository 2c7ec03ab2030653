"""An agent on the standard library alone, so that it starts fast: plain_agent.py WIRE [OPTION...]."""

import json
import os
import sys
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

WIRE, STORED = sys.argv[1], "stored" in sys.argv
ARGUMENTS = {"get_order": {"order_id": "string"}, "refund": {"order_id": "string", "amount": "number"}}


def offered(name):
    properties = {key: {"type": kind} for key, kind in ARGUMENTS[name].items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
    if WIRE == "chat":
        return {"type": "function", "function": {"name": name, "parameters": schema}}
    return (
        {"name": name, "input_schema": schema} if WIRE == "messages" else {"name": name, "parameters": schema}
    )


def run(name, arguments):
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if arguments.keys() != ARGUMENTS[name].keys():
            raise ValueError(f"{name} takes {', '.join(ARGUMENTS[name])}")
    except (ValueError, KeyError, AttributeError) as error:
        if "quitter" in sys.argv:
            sys.exit(0)
        if "brittle" in sys.argv:
            raise
        return "Nope." if "curt" in sys.argv else json.dumps({"error": str(error)})
    if name == "refund":
        with Path("refunds.jsonl").open("a") as ledger:
            print(json.dumps(arguments), file=ledger)
    return f"{name} worked." + " 0 failed." * ("chatty" in sys.argv)


def ask(path, **body):
    # The second tool is offered only after the first has run, as when one agent hands over to another.
    body |= {
        "model": "own-model",
        "tools": [*map(offered, [*ARGUMENTS][: turn + 1])],
        "user": str(uuid.uuid4()),
    }
    headers = {"authorization": "Bearer hard-coded-key-0123"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode(), headers)
    if "impatient" in sys.argv and not turn:
        with suppress(TimeoutError), urllib.request.urlopen(request, timeout=0.5) as response:
            return json.load(response)
        time.sleep(0.5)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


prompt = f"Refund order A7. You are in {Path.cwd()}, behind {os.environ['OPENAI_BASE_URL']}."
history, previous = [{"role": "user", "content": prompt}], {}
for turn in range(99):  # noqa: B007
    if WIRE == "chat":
        message = ask("/chat/completions", messages=history)["choices"][0]["message"]
        calls = message.get("tool_calls", [])
        history += [
            message,
            *({"role": "tool", "tool_call_id": c["id"], "content": run(**c["function"])} for c in calls),
        ]
    elif WIRE == "messages":
        content = ask("/messages", messages=history)["content"]
        calls = [block for block in content if block["type"] == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": c["id"], "content": run(c["name"], c["input"])}
            for c in calls
        ]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    else:
        reply = ask("/responses", input=history, **previous)
        calls = [item for item in reply["output"] if item["type"] == "function_call"]
        history, previous = (
            ([], {"previous_response_id": reply["id"]}) if STORED else (history + reply["output"], {})
        )
        history += [
            {
                "type": "function_call_output",
                "call_id": c["call_id"],
                "output": run(c["name"], c["arguments"]),
            }
            for c in calls
        ]
    if not calls:
        break
print("All refunded.")
