"""The arguments of a program's writes, in a form that is the same each time that the same code runs."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from abrun.analysis.writes import executions_of_writes, is_key, leaves
from abrun.core.episode import Episode
from abrun.record.trials import TrialRecord
from abrun.record.volatile import blank, is_clock, substitute
from abrun.replaying.differences import Fact
from abrun.tools.calls import Execution
from abrun.tools.spec import ToolSpec

_AMOUNT = re.compile(r'"-?\d{1,9}(?:\.\d\d?)?"')


class WriteFacts:
    def __init__(self, record: TrialRecord, tools: Mapping[str, ToolSpec]) -> None:
        self._tools = tools
        values: defaultdict[tuple[str, str], list[set[str]]] = defaultdict(list)
        for play in record.plays:
            own: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
            for call in (each.call for each in play.episode.events if type(each) is Execution):
                for path, value in leaves(call.args):
                    own[call.name, path].add(value)
            for argument, found in own.items():
                values[argument].append(found)
        self._varying = {
            argument
            for argument, sets in values.items()
            if len(sets) > 1 and sum(map(len, sets)) == len(set().union(*sets))
        }
        """The arguments that had another value in each recorded episode, as a nonce or a duration has."""

    def of(self, episode: Episode, other: Episode) -> list[Fact]:
        """In no order of time, since writes may run side by side. `other` is the episode to compare with."""
        if not (executions := executions_of_writes(episode, self._tools)):
            return []
        own, others = set(_given(episode)), set(_given(other))
        fresh, shared = own - others, own & others

        def plain(value: str) -> str:
            if value in fresh:
                return '"…"'
            ids = () if _AMOUNT.fullmatch(value) else blank(value)[1]
            return substitute(value, {each: "…" for each in ids if is_clock(each) or each not in shared})

        writes = []
        for each in executions:
            name = each.call.name
            arguments = sorted(
                f"{path}={plain(value)}"
                for path, value in leaves(each.call.args)
                if not self._is_left_out(name, path)
            )
            writes.append((f"what {name} wrote", ", ".join(arguments)))
        return [*sorted(writes)]

    def _is_left_out(self, tool: str, path: str) -> bool:
        return is_key(self._tools[tool], path) or (tool, path) in self._varying


def _given(episode: Episode) -> Iterator[str]:
    """The ids in the prompt and the results, and each value of a result as `leaves` spells it."""
    yield from blank(episode.prompt)[1]
    for text in (each.result.content for each in episode.executions if each.result):
        yield from blank(text)[1]
        try:
            yield from (value for _, value in leaves(json.loads(text)))
        except (ValueError, RecursionError):
            yield from (f'"{word}"' for word in re.findall(r"[\w-]+", text))
