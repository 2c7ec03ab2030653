"""A model that is a Python function, for tests and benchmarks. Its results are always labelled scripted."""

import json
from collections.abc import Callable, Sequence

from abrun.episode import Turn, Usage
from abrun.models import openai_wire
from abrun.models.base import Exchange, Model, Reply, Request
from abrun.tools.calls import Call

SCRIPTED = "scripted"
Script = Callable[[Sequence[Turn]], str | Call | Sequence[Call]]


class ScriptedModel(Model):
    """`script` gets the turns so far, and returns the next call, several calls, or the final answer."""

    endpoint = "a script, not a model"

    def __init__(self, script: Script) -> None:
        self._script = script

    async def send(self, request: Request) -> Exchange:
        said = self._script(request.turns)
        body = json.dumps(
            {"messages": openai_wire.messages(request), "tools": openai_wire.tool_list(request.tools)}
        )
        reply = (
            Reply(said) if isinstance(said, str) else Reply(calls=[said] if isinstance(said, Call) else said)
        )
        reply.served_model = SCRIPTED
        reply.usage = Usage(
            len(body) // 4, len(reply.text + "".join(c.arguments for c in reply.calls)) // 4 + 1
        )
        response = json.dumps(openai_wire.completion(reply))
        return Exchange("openai", "http://scripted.invalid/chat/completions", body, 200, response)
