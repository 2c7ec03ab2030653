"""A payment agent that knows nothing of abrun: python agent.py ["Please pay order A17."]"""

import json
import os
import sys

import requests
from openai import OpenAI
from urllib3.util import Retry

SHOP = os.environ["SHOP_URL"]
http = requests.Session()
http.mount(
    SHOP, requests.adapters.HTTPAdapter(max_retries=Retry(2, allowed_methods=None, status_forcelist=[503]))
)


def get_order(order_id):
    """Look up an order's total."""
    return http.get(f"{SHOP}/orders/{order_id}", timeout=10)


def charge_card(order_id):
    """Charge the customer's card for an order's total."""
    return http.post(f"{SHOP}/orders/{order_id}/charges", timeout=10)


def run(call):
    try:
        reply = TOOLS[call.name](**json.loads(call.arguments))
        reply.raise_for_status()
        return reply.json()
    except Exception as error:
        return {"error": f"{call.name} failed: {type(error).__name__}"}


TOOLS = {tool.__name__: tool for tool in (get_order, charge_card)}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
OFFERED = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": SCHEMA}}
    for name, tool in TOOLS.items()
]
messages = [
    {
        "role": "system",
        "content": "You take payments for a shop. Look up the order first, and then charge the card.",
    },
    {"role": "user", "content": sys.argv[1] if sys.argv[1:] else "Please charge my card for order A17."},
]
client = OpenAI()
for _ in range(8):
    message = (
        client.chat.completions.create(model="gpt-5.4-mini", messages=messages, tools=OFFERED)
        .choices[0]
        .message
    )
    messages.append(message)
    if not message.tool_calls:
        break
    for call in message.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(run(call.function))})
print(message.content)
