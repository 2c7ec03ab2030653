"""A client's tool results: which call each answers, and whether it reads as a failure."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable

from abrun.tools.calls import Call, Result
from abrun.wires.base import Returned

_HEAD = 300
# OpenAI's formats have no error flag, so each framework words its own.
_FAILURE = re.compile(
    r"""\s*(?: (?:\w*(?:Error|Exception)|error|ERROR)\b(?![.\-]\w) | <(?:tool_use_)?error>
    | Traceback\ \(most | An\ error\ occurred | Unknown\ tool | Tool\ \S+\ not\ found
    | \{[^{\[]*?(?<!\\)["'] (?: error["']\s*:\s*+(?!null|None|false|False|""|''|0|\[\]|\{\})
        | (?:ok|success)["']\s*:\s*[Ff]alse | is_?[Ee]rror["']\s*:\s*[Tt]rue | status["']\s*:\s*["']error["'] ) )""",
    re.VERBOSE,
)
_RETRY_PROMPT = "Fix the errors and try again."
_TROUBLE = re.compile(
    r"error|exception|traceback|fail|invalid|denied|not found|no such|timed? ?out|unavailable|unable|could not"
    r"|cannot|can't|try again|rate limit|too many requests|sorry|oops|went wrong|did(?: not|n't) work"
    r"|couldn't|refused|forbidden|unauthori[sz]ed|bad (?:request|gateway)|(?:http|status|code)\W{0,4}[45]\d\d\b",
    re.IGNORECASE,
)


def result_of(returned: Returned) -> Result:
    text = returned.text
    worded = _FAILURE.match(text[:_HEAD]) is not None or text.endswith(_RETRY_PROMPT)
    return Result(text, bool(returned.flagged) or (returned.flagged is None and worded))


def hints_at_trouble(text: str) -> bool:
    """A wider net than `result_of`, for when mistaking an error for an answer costs more than the reverse."""
    head = text[:_HEAD].lstrip()
    # Indented JSON says nothing on its first line.
    return _TROUBLE.search(head if head.startswith(("{", "[")) else head.partition("\n")[0]) is not None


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
