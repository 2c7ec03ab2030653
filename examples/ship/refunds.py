"""A small refund agent with no framework. Each version gives it instructions and a way to call a tool."""

import json
import os
from pathlib import Path
from urllib.request import Request, urlopen

import abrun

CASE = json.loads(os.environ["ABRUN_CASE"])


@abrun.injectable(effect="read")
def get_order(order_id):
    return {"order_id": order_id, "total": float(CASE["total"])}


@abrun.injectable
def refund(order_id, amount):
    with Path("refunds.jsonl").open("a") as refunds:
        print(json.dumps([order_id, amount]), file=refunds)
    return "Refunded."


def describe(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = {"get_order": get_order, "refund": refund}
OFFERED = [describe("get_order", order_id="string"), describe("refund", order_id="string", amount="number")]


def ask(messages):
    body = json.dumps({"model": "gpt-5.4-mini", "messages": messages, "tools": OFFERED}).encode()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]


def run(instructions, call_tool):
    messages = [{"role": "system", "content": instructions}]
    messages += [{"role": "user", "content": f"Please refund order {CASE['id']}."}]
    while calls := (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            try:
                result = call_tool(TOOLS[call["function"]["name"]], json.loads(call["function"]["arguments"]))
            except (KeyError, TypeError, ValueError) as error:
                result = {"error": f"Invalid call: {error}"}
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(reply["content"])
