"""A model that is a Python function, for tests and benchmarks. Its results are always labelled scripted."""

import json
from collections.abc import Callable, Sequence

from abrun.core.episode import Turn, Usage
from abrun.core.messages import Reply, Request
from abrun.models.base import Exchange, Model
from abrun.tools.calls import Call
from abrun.wires.chat import reply as chat_reply
from abrun.wires.chat import request as chat_request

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
            {"messages": chat_request.messages(request), "tools": chat_request.tool_list(request.tools)}
        )
        reply = (
            Reply(said) if isinstance(said, str) else Reply(calls=[said] if isinstance(said, Call) else said)
        )
        reply.served_model = SCRIPTED
        reply.usage = Usage(
            len(body) // 4, len(reply.text + "".join(c.arguments for c in reply.calls)) // 4 + 1
        )
        response = json.dumps(chat_reply.completion(reply))
        return Exchange("openai", "http://scripted.invalid/chat/completions", body, 200, response)
