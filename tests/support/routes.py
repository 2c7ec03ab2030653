"""Each hosted route, aimed at the loopback provider, and single requests on it."""

import asyncio
import json

from abrun import Call, ModelSettings, Result, Toolbox, ToolSpec
from abrun.core.episode import Turn
from abrun.core.messages import Request
from abrun.models.failures import raise_for_status
from abrun.models.replies import read_reply
from abrun.models.routes import route
from abrun.tools.calls import Step

ROUTES = {
    "compatible": ("openai/scripted-1", "/v1", "OPENAI_API_KEY", "authorization"),
    "gemini": ("gemini-2.5-flash", "", "GEMINI_API_KEY", "x-goog-api-key"),
    "litellm-anthropic": ("anthropic/claude-haiku-4-5", "", "ANTHROPIC_API_KEY", "x-api-key"),
    "litellm-openai": ("gpt-4o-mini", "/v1", "OPENAI_API_KEY", "authorization"),
}
TOOLS = Toolbox([ToolSpec("get_order", "Look up an order.", {"type": "object", "properties": {}})])
CALL = Call("get_order", '{"order_id": "A7"}', "call_1")


def via(provider, name, **changes):
    model, path, _, _ = ROUTES[name]
    return {"model": model, "base_url": provider.url + path, **changes}


def settings_for(provider, name, **changes):
    given = via(provider, name, **changes)
    return ModelSettings(name=given.pop("model"), **given)


def request_of(*turns, echoes=None, tools=TOOLS, system="", **options):
    return Request(system, "Refund A7.", tools, turns, echoes or [None] * len(turns), "", 0, **options)


def turn_of(call=CALL, result=None, meant=None):
    return Turn("", [Step(call, result or Result("ok"), meant=meant)])


def ask(settings, request=None):
    """One attempt, and its reply."""

    async def send():
        model = route(settings)
        try:
            await model.open()
            return await model.send(request or request_of())
        finally:
            await model.close()

    exchange = asyncio.run(send())
    raise_for_status(exchange)
    return read_reply(exchange)


def sent(provider):
    return json.dumps(provider.requests[-1])
