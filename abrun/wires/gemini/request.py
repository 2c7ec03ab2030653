"""Writes an episode so far as the `contents` of a Gemini request."""

from collections.abc import Callable
from typing import TypeVar

from abrun.core.episode import Turn
from abrun.core.messages import Request
from abrun.tools.calls import Step
from abrun.tools.toolbox import Toolbox
from abrun.wires.base import DUMMY_SIGNATURE, as_object
from abrun.wires.chat.request import FORMS, is_edited, offered_name, original_steps
from abrun.wires.document import Json
from abrun.wires.gemini.reply import SIGNATURE, is_signed

Content = TypeVar("Content")


def contents(request: Request, encode: Callable[[str, list[Json]], Content]) -> list[Content]:
    """`encode` builds one content from a role and its parts. It is called once for each turn, and then cached."""
    form = request.forms.get("signed")

    def write(turn: Turn, parts: list[Json] | None) -> list[Content]:
        model_parts, results = _turn_parts(turn, parts or [], request.tools, form)
        return (
            [encode("model", model_parts), encode("user", results)]
            if results
            else [encode("model", model_parts)]
        )

    turns = request.each_turn((encode, form), write)
    return request.conversation(turns, lambda text: encode("user", [{"text": text}]))


def forms(request: Request) -> dict[str, tuple[str, ...]]:
    """The entries of `FORMS` that apply to this history."""
    return {"signed": FORMS["signed"]} if any(request.each_turn(forms, _is_signed_and_edited)) else {}


def _is_signed_and_edited(turn: Turn, parts: list[Json] | None) -> bool:
    signed = is_signed(parts or [])
    return signed and is_edited(turn, sum("functionCall" in part for part in parts or ()))


def _turn_parts(
    turn: Turn, parts: list[Json], tools: Toolbox, form: str | None
) -> tuple[list[Json], list[Json]]:
    """The model's parts, with its calls replaced by the turn's, and the parts that hold their results."""
    form = form if _is_signed_and_edited(turn, parts) else None
    steps = original_steps(turn) if form == "unedited" else turn.steps
    has_ids = any(part.get("functionCall", {}).get("id") for part in parts)

    def name_and_id(step: Step) -> Json:
        return {"name": offered_name(step.call.name, tools)} | ({"id": step.call.id} if has_ids else {})

    calls = iter([{"functionCall": name_and_id(s) | {"args": as_object(s.call.arguments)}} for s in steps])
    model_parts = []
    for part in parts or ([{"text": turn.text}] if turn.text else []):
        if "functionCall" not in part:
            model_parts.append(part)
        elif call := next(calls, None):
            unsign = form == "unsigned" and part.get(SIGNATURE)
            model_parts.append(part | call | ({SIGNATURE: DUMMY_SIGNATURE} if unsign else {}))
    results = [
        {
            "functionResponse": name_and_id(s)
            | {"response": {"error" if s.failed else "output": s.result.content}}
        }
        for s in steps
        if s.result
    ]
    return [*model_parts, *calls], results
