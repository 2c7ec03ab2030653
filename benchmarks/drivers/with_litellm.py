"""The workload as a bare loop on litellm, which the benchmark's environment puts offline."""

import asyncio
import json

import litellm
import workload

tools = [
    {
        "type": "function",
        "function": {"name": name, "description": workload.DESCRIPTION, "parameters": workload.SCHEMA},
    }
    for name in workload.NAMES
]


async def episode() -> None:
    messages = [{"role": "user", "content": workload.PROMPT}]
    while True:
        response = await litellm.acompletion(
            model="gpt-4o-mini",
            messages=messages,
            tools=tools,
            api_base=f"{workload.URL}/v1",
            api_key=workload.KEY,
        )
        message = response.choices[0].message
        if not message.tool_calls:
            return
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = workload.lookup(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


asyncio.run(workload.play_all(episode))
