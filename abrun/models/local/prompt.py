"""An episode as chat messages that a small model can follow."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import orjson

from abrun.core.messages import Request
from abrun.models.local.schema import signature
from abrun.tools.calls import Call, Result
from abrun.tools.toolbox import Toolbox

Message = dict[str, str]

_RULES = """\
You carry out the user's task with tools, one step per reply, in order. Never repeat a step that succeeded. \
If a call fails, correct it and try again. When every step is done, give the answer."""

_ANSWER_TOOL = "answer(text: string): Answer the user and finish."

_EXAMPLE_TOOLS = """\
list_printers(floor: integer): List the printers on a floor.
estimate_wait(pages: integer): Estimate the wait for a queue.
print_file(file: string, printer: string): Print a file."""
_EXAMPLE_TASK = """\
1. List the printers on floor 3.
2. Estimate the wait for the shortest queue.
3. Print plan.pdf on that printer.
4. Answer with the estimated amount."""
_EXAMPLE_STEPS = (
    (
        "1. list printers",
        Call("list_printers", '{"floor":3}'),
        '{"printers":[{"id":"P4","queue":90},{"id":"P7","queue":25}]}',
    ),
    ("2. estimate wait", Call("estimate_wait", '{"pages":25}'), '{"estimated":4.5}'),
    ("3. print file", Call("print_file", '{"file":"plan.pdf","printer":"P7"}'), '{"status":"printed"}'),
)
_EXAMPLE_ANSWER = {"step": "4. answer", "name": "answer", "text": "The estimated amount is 4.5 minutes."}


def messages(request: Request) -> list[Message]:
    # The task comes last, so that the server computes all before it once for a whole file of tasks.
    rules = f"{_RULES}\n\n{request.system}".rstrip()
    history = [_message("system", rules), *_example(), _task(_listing(request.tools), request.prompt)]
    for turn in request.turns:
        for step in turn.steps:
            if step.shown and step.result:
                history += _exchange(turn.text, step.call, step.result)
    return history


@lru_cache(maxsize=64)
def _listing(tools: Toolbox) -> str:
    return "\n".join(map(signature, tools))


def _task(listing: str, prompt: str) -> Message:
    return _message("user", f"Tools:\n{listing}\n{_ANSWER_TOOL}\n\nTask:\n{prompt}")


def _example() -> Iterator[Message]:
    yield _task(_EXAMPLE_TOOLS, _EXAMPLE_TASK)
    for text, call, content in _EXAMPLE_STEPS:
        yield from _exchange(text, call, Result(content))
    yield _message("assistant", _json(_EXAMPLE_ANSWER))


def _exchange(text: str, call: Call, result: Result) -> Iterator[Message]:
    arguments = call.arguments
    # A corrupted call is spaced like the model's own. One that is not JSON is shown as it is.
    with suppress(ValueError, TypeError):
        arguments = _json(orjson.loads(arguments))
    yield _message("assistant", f'{{"step":{_json(text)},"name":{_json(call.name)},"arguments":{arguments}}}')
    number = text.partition(".")[0]
    if result.is_error:
        advice = f"If you can, fix it and do step {number} again."
        yield _message("user", f"Step {number} failed: {result.content}\n{advice}")
    else:
        yield _message("user", f"Step {number} done: {result.content}")


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _message(role: str, content: str) -> Message:
    # The server would read `<|im_end|>` in a result as the end of the message.
    return {"role": role, "content": re.sub(r"<\|(?=\w+\|>)", "< |", content)}
