"""Real clients of the other APIs, answered through the local model's chat function."""

import asyncio
import json

import anthropic
import httpx2
import openai
import pytest
from google import genai

from abrun import Call
from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.models.base import Exchange
from abrun.models.local.other_apis import answer
from abrun.models.local.prompt import prompt_for
from abrun.wires import ANTHROPIC, GEMINI, RESPONSES
from abrun.wires.chat.reply import completion

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
URL = "http://127.0.0.1:9"


class Scripted:
    """In the model's place: one call, and then an answer."""

    def __init__(self):
        self.prompts = []

    async def chat(self, request, seed):
        self.prompts.append(prompt_for(json.loads(request)).text)
        reply = (
            Reply("Done.") if self.prompts[1:] else Reply(calls=[Call("refund", '{"id": "A7"}', "call_1")])
        )
        reply.usage = Usage(9, 4)
        return Exchange("openai", "", "", 200, json.dumps({"id": "1", **completion(reply)}))


async def responses(http, stream):
    client = openai.AsyncOpenAI(api_key="x", base_url=URL, http_client=http)
    history = [{"role": "user", "content": "Refund A7."}]
    tools = [{"type": "function", "name": "refund", "parameters": SCHEMA}]

    async def ask():
        options = {"model": "m", "instructions": "Be brief.", "input": history, "tools": tools}
        if not stream:
            return await client.responses.create(**options)
        async with client.responses.stream(**options) as events:
            return await events.get_final_response()

    (call,) = (await ask()).output
    history += [
        call.to_dict(),
        {"type": "function_call_output", "call_id": call.call_id, "output": "refunded"},
    ]
    return (await ask()).output_text


async def messages(http, stream):
    client = anthropic.AsyncAnthropic(api_key="x", base_url=URL, http_client=http)
    history = [{"role": "user", "content": "Refund A7."}]
    tools = [{"name": "refund", "input_schema": SCHEMA}]

    async def ask():
        options = {"model": "m", "max_tokens": 99, "system": "Be brief.", "messages": history, "tools": tools}
        if not stream:
            return await client.messages.create(**options)
        async with client.messages.stream(**options) as events:
            return await events.get_final_message()

    (call,) = (await ask()).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "refunded"}
    history += [{"role": "assistant", "content": [call.to_dict()]}, {"role": "user", "content": [result]}]
    return (await ask()).content[0].text


async def gemini(http, stream):
    def refund(id: str) -> str:
        return "refunded"

    client = genai.Client(
        api_key="x", vertexai=False, http_options={"base_url": URL, "httpx_async_client": http}
    )
    options = {
        "model": "m",
        "contents": "Refund A7.",
        "config": {"system_instruction": "Be brief.", "tools": [refund]},
    }
    if not stream:
        return (await client.aio.models.generate_content(**options)).text
    return [chunk async for chunk in await client.aio.models.generate_content_stream(**options)][-1].text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("wire", "agent"), [(RESPONSES, responses), (ANTHROPIC, messages), (GEMINI, gemini)])
def test_a_call_and_an_answer(wire, agent, stream):
    model = Scripted()

    async def handle(request):
        exchange = await answer(model, wire, request.content, 0, stream=stream)
        return httpx2.Response(exchange.status, text=exchange.response_body, headers=exchange.headers)

    assert asyncio.run(agent(httpx2.AsyncClient(transport=httpx2.MockTransport(handle)), stream)) == "Done."
    first, second = model.prompts
    assert all(text in first for text in ("Be brief.", "Refund A7.", '"name": "refund"'))
    assert second.startswith(first + 'refund", "arguments": {"id": "A7"}}')
    assert "refunded" in second
