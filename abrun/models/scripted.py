"""A model that is a Python function, for tests and benchmarks. Its results are always labelled scripted."""

import inspect
import json
from collections.abc import Callable, Sequence

from abrun.core.episode import Usage
from abrun.core.messages import Reply, Request
from abrun.errors import unknown
from abrun.models.base import Exchange, Model
from abrun.tools.calls import Call
from abrun.wires.chat import reply as chat_reply
from abrun.wires.chat import request as chat_request

SCRIPTED = "scripted"
Script = Callable[..., str | Call | Sequence[Call]]
_ARGUMENTS: dict[str, Callable[[Request], object]] = {
    "prompt": lambda request: request.prompt,
    "system": lambda request: request.system,
    "messages": lambda request: [
        text
        for text in (request.prompt, *(turn.user for turn in request.turns), request.user)
        if text is not None
    ],
    "tools": lambda request: request.tools,
}


class ScriptedModel(Model):
    """`script` gets the turns so far, and returns the next call, several calls, or an answer.

    It may also take arguments named `prompt`, `system`, `tools` and `messages` (all that the user has said).
    """

    endpoint = "a script, not a model"

    def __init__(self, script: Script) -> None:
        self._script = script
        # An argument with a default is the script's own, as in `lambda turns, prompt=prompt`.
        self._wanted = [
            parameter.name
            for parameter in list(inspect.signature(script).parameters.values())[1:]
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        for name in self._wanted:
            if name not in _ARGUMENTS:
                raise unknown("argument of a script:", name, _ARGUMENTS)

    async def send(self, request: Request) -> Exchange:
        said = self._script(request.turns, **{name: _ARGUMENTS[name](request) for name in self._wanted})
        body = chat_request.encoded(request, {}, {}).decode()
        reply = (
            Reply(said) if isinstance(said, str) else Reply(calls=[said] if isinstance(said, Call) else said)
        )
        reply.served_model = SCRIPTED
        reply.usage = Usage(
            len(body) // 4, len(reply.text + "".join(c.arguments for c in reply.calls)) // 4 + 1
        )
        response = json.dumps(chat_reply.completion(reply))
        return Exchange("openai", "http://scripted.invalid/chat/completions", body, 200, response)
