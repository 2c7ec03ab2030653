"""An agent with no framework, so that it starts fast: plain_agent.py WIRE [HABIT...]."""

import http.client
import json
import os
import sys
import time
from contextlib import suppress
from functools import partial

WIRE, HABITS = sys.argv[1], sys.argv[2:]
ARGUMENTS = {"get_order": {"order_id": "string"}, "refund": {"order_id": "string", "amount": "number"}}
GATEWAY = os.environ["ABRUN_GATEWAY_URL"]


def get_order(order_id):
    if "clocked" in HABITS:
        return f"receipt {os.urandom(16).hex()}, at {time.strftime('%Y-%m-%dT%H:%M:%S')}.{time.time_ns() % 999:03}"
    return {"order_id": order_id, "total": 18.5} if "structured" in HABITS else "get_order worked."


def refund(order_id, amount):
    if "flaky" in HABITS:
        HABITS.remove("flaky")
        raise ConnectionError("the bank is down")
    with open("refunds.jsonl", "a") as refunds:  # noqa: PTH123
        print(json.dumps([order_id, amount]), file=refunds)
    return "refund worked."


TOOLS = {"get_order": get_order, "refund": refund}
if "injectable" in HABITS:
    import abrun

    TOOLS["get_order"] = abrun.injectable(get_order, effect="read")
    if "partly" not in HABITS:
        TOOLS["refund"] = abrun.injectable(refund)
if "deadline" in HABITS:
    from concurrent.futures import ThreadPoolExecutor

    def in_time(tool, **arguments):
        try:
            return ThreadPoolExecutor().submit(tool, **arguments).result(timeout=1)
        except TimeoutError:
            raise TimeoutError("No answer in time.") from None

    TOOLS["refund"] = partial(in_time, TOOLS["refund"])
if "bypassing" in HABITS:
    TOOLS = {"get_order": get_order, "refund": refund}


def offered(name):
    properties = {key: {"type": kind} for key, kind in ARGUMENTS[name].items()}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    schema["additionalProperties"] = False
    return {
        "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
        "responses": {"type": "function", "name": name, "parameters": schema},
        "messages": {"name": name, "input_schema": schema},
        "gemini": {"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]},
    }[WIRE]


def run(name, arguments):
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if arguments.keys() != ARGUMENTS[name].keys():
            raise ValueError(f"{name} takes {', '.join(ARGUMENTS[name])}")
        if name == "refund" and "asking" in HABITS:
            HABITS.remove("asking")
            return "The user wants to be asked again."
        with suppress(*[OSError] * ("retrying" in HABITS)):
            return str(TOOLS[name](**arguments))
        return str(TOOLS[name](**arguments))
    except (ValueError, KeyError, AttributeError, OSError) as error:
        if "quitter" in HABITS:
            sys.exit(0)
        if "brittle" in HABITS:
            raise
        return "Nope." if "curt" in HABITS else json.dumps({"error": str(error)})


def post(path, body, timeout=None):
    connection = http.client.HTTPConnection(GATEWAY.removeprefix("http://"), timeout=timeout)
    key = os.environ["OPENAI_API_KEY"] if "keyed" in HABITS else "hard-coded-key-0123"
    connection.request("POST", path, json.dumps(body), {"authorization": f"Bearer {key}"})
    response = connection.getresponse()
    if response.status != 200:
        if "persistent" in HABITS:
            return post(path, body)
        sys.exit(f"HTTP {response.status}")
    reply = json.load(response)
    if "abrunblank" in str(reply):
        if "persistent" in HABITS:
            return post(path, body)
        if "nudging" in HABITS:
            return post(path, body | {"input": "Go on.", "previous_response_id": reply["id"]})
    return reply


def ask(path, **body):
    # The second tool is offered only after the first has run, as when one agent hands over to another.
    body["tools"] = [*map(offered, [*ARGUMENTS][: turn + 1])]
    if WIRE != "gemini":
        body |= {"model": "own-model", "user": os.urandom(3).hex()}
    if "impatient" in HABITS and not turn:
        with suppress(TimeoutError):
            return post(path, body, timeout=0.3)
        time.sleep(0.3)
    return post(path, body)


prompt = f"Refund order A7. You are in {os.getcwd()}, behind {GATEWAY}."  # noqa: PTH109
history, previous = [{"role": "user", "content": prompt}], {}
if WIRE == "gemini":
    history = [{"role": "user", "parts": [{"text": prompt}]}]
for turn in range(99):  # noqa: B007
    if WIRE == "chat":
        message = ask("/v1/chat/completions", messages=history)["choices"][0]["message"]
        calls = message.get("tool_calls", [])
        results = [{"role": "tool", "tool_call_id": c["id"], "content": run(**c["function"])} for c in calls]
        history += [message, *results]
    elif WIRE == "messages":
        content = ask("/v1/messages", messages=history)["content"]
        calls = [block for block in content if block["type"] == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": c["id"], "content": run(c["name"], c["input"])}
            for c in calls
        ]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    elif WIRE == "gemini":
        content = ask("/v1beta/models/own-model:generateContent", contents=history)["candidates"][0][
            "content"
        ]
        calls = [part["functionCall"] for part in content["parts"] if "functionCall" in part]
        results = [{"name": c["name"], "response": {"output": run(c["name"], c["args"])}} for c in calls]
        history += [content, {"role": "user", "parts": [{"functionResponse": each} for each in results]}]
    else:
        reply = ask("/v1/responses", input=history, **previous)
        calls = [item for item in reply["output"] if item["type"] == "function_call"]
        history += reply["output"]
        if "stored" in HABITS:
            history, previous = [], {"previous_response_id": reply["id"]}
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
