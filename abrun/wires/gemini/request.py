"""An episode so far, as a Gemini request's contents."""

from collections.abc import Callable
from typing import TypeVar

from abrun.core.episode import Turn
from abrun.core.messages import Request
from abrun.tools.calls import Step
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import NO_SIGNATURE, as_object
from abrun.wires.chat.request import FORMS, is_edited, offered_name, unedited
from abrun.wires.document import Json
from abrun.wires.gemini.reply import SIGNATURE, is_signed

Content = TypeVar("Content")


def contents(request: Request, encode: Callable[[str, list[Json]], Content]) -> list[Content]:
    """`encode` makes a content of a role and its parts. It is called only once for a turn."""
    form = request.forms.get("signed")

    def write(turn: Turn, parts: list[Json] | None) -> list[Content]:
        said, results = _turn_parts(turn, parts or [], request.tools, form)
        return [encode("model", said), encode("user", results)] if results else [encode("model", said)]

    turns = request.each_turn((encode, form), write)
    return request.conversation(turns, lambda text: encode("user", [{"text": text}]))


def forms(request: Request) -> dict[str, tuple[str, ...]]:
    return {"signed": FORMS["signed"]} if any(request.each_turn(forms, _edited_under_signature)) else {}


def _edited_under_signature(turn: Turn, parts: list[Json] | None) -> bool:
    signed = is_signed(parts or [])
    return signed and is_edited(turn, sum("functionCall" in part for part in parts or ()))


def _turn_parts(
    turn: Turn, parts: list[Json], tools: Toolbox, form: str | None
) -> tuple[list[Json], list[Json]]:
    """The model's parts, with the turn's calls in the places of its own, and the parts that answer them."""
    form = form if _edited_under_signature(turn, parts) else None
    steps = unedited(turn) if form == "unedited" else turn.steps
    has_ids = any(part.get("functionCall", {}).get("id") for part in parts)

    def naming(step: Step) -> Json:
        return {"name": offered_name(step.call.name, tools)} | ({"id": step.call.id} if has_ids else {})

    calls = iter([{"functionCall": naming(s) | {"args": as_object(s.call.arguments)}} for s in steps])
    said = []
    for part in parts or ([{"text": turn.text}] if turn.text else []):
        if "functionCall" not in part:
            said.append(part)
        elif call := next(calls, None):
            waived = form == "unsigned" and part.get(SIGNATURE)
            said.append(part | call | ({SIGNATURE: NO_SIGNATURE} if waived else {}))
    results = [
        {"functionResponse": naming(s) | {"response": {"error" if s.failed else "output": s.result.content}}}
        for s in steps
        if s.result
    ]
    return [*said, *calls], results
