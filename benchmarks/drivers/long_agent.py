"""A program that goes on for as long as its model calls tools. It prints how many bytes it sent."""

import json
import os
from urllib.request import urlopen

schema = {"type": "object", "properties": {"key": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "lookup", "parameters": schema}}]
messages, sent = [{"role": "user", "content": "Look everything up."}], 0
while True:
    body = json.dumps({"model": "scripted", "messages": messages, "tools": tools}).encode()
    sent += len(body)
    with urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body) as response:
        messages.append(message := json.load(response)["choices"][0]["message"])
    if not message.get("tool_calls"):
        break
    messages += [
        {
            "role": "tool",
            "tool_call_id": call["id"],
            "content": f"{call['function']['arguments']} is in stock. " * 20,
        }
        for call in message["tool_calls"]
    ]
print(sent)
