"""A client's tool results: which call each answers, and whether it reads as a failure."""

from collections import defaultdict, deque
from collections.abc import Iterable

from abrun.tools.calls import Call, Result
from abrun.tools.failure import is_failure
from abrun.wires.base import Returned


def result_of(returned: Returned) -> Result:
    return returned.result


def hints_at_trouble(text: str) -> bool:
    return is_failure(text) is not False


class OpenCalls:
    """Calls that wait for a result. Ids may be empty or repeat."""

    def __init__(self) -> None:
        self._by_id: dict[str, deque[Call]] = defaultdict(deque)

    def begin_turn(self, calls: Iterable[Call]) -> None:
        calls = list(calls)
        for call in calls:
            self._by_id.pop(call.id, None)
        for call in calls:
            self._by_id[call.id].append(call)

    def close(self, call_id: str) -> Call | None:
        waiting = self._by_id.get(call_id)
        return waiting.popleft() if waiting else None
