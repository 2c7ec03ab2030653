"""A scripted model behind a loopback server that speaks OpenAI's, Gemini's, Anthropic's and Bedrock's formats."""

import asyncio
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

KEY = "made-up-key-0123456789"
CONVERSION = {"from_currency": "USD", "to_currency": "EUR", "amount": 240}
AIRLINE = [
    ("get_user_details", {"user_id": "mia_li_3668"}),
    ("fetch_policy", {"topic": "refunds"}),
    ("search_direct_flight", {"origin": "SFO", "destination": "JFK", "date": "2026-07-01"}),
    ("convert_currency", CONVERSION),
    ("book_flight", {"user_id": "mia_li_3668", "flight_id": "UA123"}),
]
REFUND = [("get_order", {"order_id": "A7"}), ("refund", {"order_id": "A7", "amount": 18.5})]


def follower(calls=AIRLINE, answer="UA123 is booked, for 220.8 EUR."):
    """A script that makes `calls` in order, and repeats each until it works.

    A script is given, for each call so far, whether it failed. It returns an answer or a list of calls.
    """

    def script(failures):
        done = failures.count(False)
        return [calls[done]] if done < len(calls) else answer

    return script


@pytest.fixture
def no_waits(monkeypatch):
    """Retries come at once. Gives the seconds that they would have waited."""
    waits = []

    async def note(seconds):
        waits.append(seconds)

    monkeypatch.setattr("abrun.models.retry.sleep", note)
    return waits


@dataclass
class Provider:
    script: object = field(default_factory=follower)
    served: str = "scripted-1"
    latency: float = 0.0
    intercept: object = None
    """Given the request's number, from 1, may return a web.Response to send instead. May be async."""
    requests: list = field(default_factory=list)
    body: dict | None = None
    """The request that the script is answering, for a script that wants more of it than its failures."""
    headers: list = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0
    url: str = ""

    @property
    def options(self):
        return ["--model", "openai/scripted-1", "--base-url", f"{self.url}/v1"]

    @property
    def keywords(self):
        return {"model": "openai/scripted-1", "base_url": f"{self.url}/v1"}

    async def handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append({name.lower(): value for name, value in request.headers.items()})
        number = len(self.requests)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.latency)
            response = self.intercept and self.intercept(number, request)
            response = await response if asyncio.iscoroutine(response) else response
        finally:
            self.in_flight -= 1
        if response is not None:
            return response
        wires = {"generateContent": _gemini, "messages": _anthropic, "converse": _bedrock}
        wire = next((wire for name, wire in wires.items() if name in request.path), _openai)
        self.body = body
        private = {"set-cookie": "session=cookie-value", "openai-organization": "org-account-name"}
        return web.json_response(wire(self, body, number), headers=private)


def _openai(provider, body, number):
    failures = ['"error"' in m["content"] for m in body["messages"] if m["role"] == "tool"]
    said = provider.script(failures)
    message = {"role": "assistant", "content": said}
    if not isinstance(said, str):
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in said]
        calls = [
            {"id": f"call_{number}_{i}", "type": "function", "function": f} for i, f in enumerate(functions)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    prompt = 100 + 50 * len(failures)
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": number,
        "model": provider.served,
        "choices": [
            {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        ],
        "usage": {"prompt_tokens": prompt, "completion_tokens": 10, "total_tokens": prompt + 10},
    }


def _gemini(provider, body, number):
    parts = [part for content in body["contents"] for part in content["parts"]]
    failures = [
        "error" in part["functionResponse"]["response"] for part in parts if "functionResponse" in part
    ]
    said = provider.script(failures)
    parts = (
        [{"text": said}]
        if isinstance(said, str)
        else [{"functionCall": {"name": n, "args": a}} for n, a in said]
    )
    if provider.served.endswith("signed"):
        parts[0]["thoughtSignature"] = "c2lnbmVk"
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 100 + 50 * len(failures),
            "candidatesTokenCount": 6,
            "thoughtsTokenCount": 4,
        },
        "modelVersion": provider.served,
    }


def _anthropic(provider, body, number):
    blocks = [block for m in body["messages"] if isinstance(m["content"], list) for block in m["content"]]
    failures = ["error" in json.dumps(block["content"]) for block in blocks if block["type"] == "tool_result"]
    said = provider.script(failures)
    if isinstance(said, str):
        content = [{"type": "text", "text": said}]
    else:
        content = [
            {"type": "tool_use", "id": f"toolu_{number}_{i}", "name": name, "input": args}
            for i, (name, args) in enumerate(said)
        ]
    if provider.served.endswith("signed"):
        content.insert(0, {"type": "thinking", "thinking": "Next step.", "signature": "c2lnbmVk"})
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": provider.served,
        "content": content,
        "stop_reason": "end_turn" if isinstance(said, str) else "tool_use",
        "usage": {"input_tokens": 100 + 50 * len(failures), "output_tokens": 10},
    }


def _bedrock(provider, body, number):
    results = [
        block["toolResult"] for m in body["messages"] for block in m["content"] if "toolResult" in block
    ]
    said = provider.script(["error" in json.dumps(result["content"]) for result in results])
    if isinstance(said, str):
        content = [{"text": said}]
    else:
        content = [
            {"toolUse": {"toolUseId": f"tooluse_{number}_{i}", "name": name, "input": args}}
            for i, (name, args) in enumerate(said)
        ]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "end_turn" if isinstance(said, str) else "tool_use",
        "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
    }


@contextmanager
def serving(provider):
    loop = asyncio.new_event_loop()
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/{path:.*}", provider.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield provider
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
