"""Calls that reached the program and did not fit their schema. Did it reject them, or make do?

Programs word their errors as they please, and some are lenient, so the answer comes from what happened next.
"""

from dataclasses import replace

from abrun.core.episode import Episode
from abrun.errors import InvalidCall
from abrun.tools.calls import Call, Mark, Result, Step
from abrun.tools.toolbox import Toolbox
from abrun.wires.results import hints_at_trouble

_UNANSWERED = Result.error("The program gave no result for this call.")


class Misfits:
    def __init__(self) -> None:
        self._steps: list[tuple[int, Step, bool]] = []

    def note(self, turn: int, step: Step, tools: Toolbox) -> None:
        """`tools` are the ones on offer now, which may change."""
        if step.ran is None:
            return
        try:
            tools.check(step.ran)
        except InvalidCall:
            self._steps.append((turn, step, _is_incomplete(step.ran, tools)))

    def settle(self, episode: Episode) -> None:
        """Turn the rejected ones into errors, once the check has run."""
        for turn, step, incomplete in self._steps:
            following = [_own(s) for later in episode.turns[turn + 1 : turn + 2] for s in later.steps]
            if _was_rejected(step, incomplete, following, episode):
                step.result = replace(step.result or _UNANSWERED, is_error=True)
                step.marks += (Mark("invalid"),)


def _was_rejected(step: Step, incomplete: bool, following: list[Call], episode: Episode) -> bool:
    if step.result is None and episode.outcome == "crashed":
        return True
    own, result = _own(step), step.raw or step.result or Result("")
    again = [call.args for call in following if call.name == own.name]
    if result.is_error or own.args in again:
        return True
    return incomplete and (bool(again) or not episode.completed or hints_at_trouble(result.content))


def _is_incomplete(call: Call, tools: Toolbox) -> bool:
    """Whether it lacks its tool or a required argument, which few programs can do without."""
    spec = tools.get(call.name)
    required = (spec.parameters or {}).get("required") if spec else None
    return spec is None or (isinstance(required, list) and any(str(key) not in call.args for key in required))


def _own(step: Step) -> Call:
    return step.meant or step.call
