"""An episode's writes, in a form that can be compared with its twin's."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from abrun.core.episode import Episode, Turn
from abrun.record import volatile
from abrun.schema.spelling import words
from abrun.tools.calls import Call, Execution
from abrun.tools.spec import WRITES, ToolSpec

Tools = Mapping[str, ToolSpec]
_KEY_ARGUMENT = re.compile(r"idempoten", re.IGNORECASE)
_ID_PATH = re.compile(r"(?:^|[._])(?i:ids?)$|[a-z]I[dD]s?$")
_ID_VALUE = re.compile(r'"(?=[^"]*\d)[\w-]{3,}"')
_SHOWN_CHARACTERS = 500


class Write(NamedTuple):
    """An execution of a write that took effect."""

    spec: ToolSpec
    values: Mapping[str, int]
    """A hash of each argument, by its dotted path."""
    items: Sequence[Sequence[tuple[str, str]]]
    """The paths and values of each object in its lists, since `values` doesn't show which belong together."""
    call: Call
    event: int
    """Its position among the episode's events."""
    turn: int
    """How many replies the model had given before it."""


class WriteDifference(NamedTuple):
    repeated: list[Write]
    """Made again, and more often than in the twin."""
    extra: list[Write]
    """Others that the twin didn't make."""
    missing: list[Write]
    """The twin's that this episode didn't make."""
    untested: bool
    """Some arguments differ, and no placebo has shown yet whether they do so by chance."""


@dataclass
class Variation:
    """What placebos have shown of the arguments that differ by chance, such as free text, times and new keys."""

    placebos: Counter[str] = field(default_factory=Counter)
    """For each tool, how many placebos have called it on a fresh reply."""
    varying: set[tuple[str, str]] = field(default_factory=set)
    """Tools, each with the path of an argument."""

    @property
    def findings(self) -> int:
        """A count that grows whenever `compare` may give a new answer."""
        return len(+self.placebos) + len(self.varying)

    def learn(self, placebo: Sequence[Write], twin: Sequence[Write], shared_turns: int) -> None:
        own, twins = _by_tool(placebo), _by_tool(twin)
        for tool, writes in own.items():
            if len(writes) != len(twins.get(tool, ())):
                continue
            self.placebos[tool] += writes[-1].turn > shared_turns or not shared_turns
            values = [
                Counter(item for w in side for item in w.values.items()) for side in (writes, twins[tool])
            ]
            self.varying.update((tool, path) for path, _ in (values[0] - values[1]) + (values[1] - values[0]))

    def compare(self, own: Sequence[Write], twin: Sequence[Write]) -> WriteDifference:
        """By tool and arguments, in any order."""
        expected = Counter(map(self._identity, twin))
        made: Counter[object] = Counter()
        repeated, extra = [], []
        for write in own:
            made[identity := self._identity(write)] += 1
            if made[identity] > max(expected[identity], 1):
                repeated.append(write)
            elif made[identity] > expected[identity]:
                extra.append(write)
        missing = []
        for write in twin:
            made[identity := self._identity(write)] -= 1
            if made[identity] < 0:
                missing.append(write)
        # Until a placebo has run, a write with other arguments may be the same one in other words.
        doubted = {w.spec.name for w in extra if not self.placebos[w.spec.name]} & {w.spec.name for w in twin}
        for tool in doubted:
            wanted = sum(write.spec.name == tool for write in missing)
            surplus = [write for write in extra if write.spec.name == tool]
            lacking = [write for write in missing if write.spec.name == tool][len(surplus) :]
            repeated += surplus[wanted:]
            extra = [write for write in extra if write.spec.name != tool]
            missing = [write for write in missing if write.spec.name != tool] + lacking
        return WriteDifference(repeated, extra, missing, bool(doubted))

    def _identity(self, write: Write) -> object:
        tool = write.spec.name

        def compared(values: Iterable[tuple[str, object]]) -> frozenset[object]:
            return frozenset(each for each in values if (tool, each[0]) not in self.varying)

        return tool, compared(write.values.items()), frozenset(filter(None, map(compared, write.items)))


def executions_of_writes(episode: Episode, tools: Tools) -> list[Execution]:
    return [e for e in episode.executions if (spec := tools.get(e.call.name)) and spec.effect in WRITES]


def writes_of(
    episode: Episode, other: Episode, successes: set[object], tools: Tools, *, or_may_have: bool = False
) -> list[Write]:
    """The writes that took effect and, with `or_may_have`, those whose result leaves that open.

    `other` is the episode to compare with. `successes` are results, from `wordings_of_success`, that mean success.
    """
    names = _names_of_fresh_ids(episode, other, tools)
    writes: dict[object, Write] = {}
    created: dict[str, object] = {}
    first_under_key: dict[object, Execution] = {}
    seen, turn = set[str](), 0
    twins_tools = {each.call.name for each in other.executions}
    for position, event in enumerate(episode.events):
        turn += type(event) is Turn
        if type(event) is not Execution or not event.ran or not (spec := tools.get(event.call.name)):
            continue
        call, effect = event.call, "yes" if _wording(event) in successes else event.took_effect
        arguments = list(leaves(call.args))
        seen.update(value for _, value in arguments)
        identity: object = position
        if spec.effect in WRITES and (effect == "yes" or (or_may_have and effect == "unknown")):
            if key := _key(spec, arguments):
                first = first_under_key.setdefault((spec.name, key), event)
                if first is event or _made_the_same(first, event) is not False:
                    identity = spec.name, key
            elif spec.idempotent:
                identity = spec.name, tuple(sorted(arguments))
            undone = next((created[value] for _, value in arguments if value in created), None)
            if spec.effect == "destructive" and undone in writes and spec.name not in twins_tools:
                del writes[undone]
                continue
            values: defaultdict[str, list[str]] = defaultdict(list)
            for path, value in arguments:
                if not is_key(spec, path):
                    values[path].append(volatile.substitute(value, names))
            hashes = {path: hash(tuple(sorted(own))) for path, own in values.items()}
            shown = Call(call.name, call.arguments[:_SHOWN_CHARACTERS])
            items = [
                [(path, volatile.substitute(value, names)) for path, value in item if path in values]
                for item in _listed_objects(call.args)
            ]
            writes.setdefault(identity, Write(spec, hashes, items, shown, position, turn))
        given = list(leaves(_parsed(event.result.content) if event.result else None))
        if identity in writes:
            new = [each for each in given if each[1] not in seen and each[1].strip('"') not in episode.prompt]
            created |= dict.fromkeys(_own_ids(new), identity)
        seen.update(value for _, value in given)
    return list(writes.values())


def keyed_writes(episode: Episode, tools: Tools) -> Iterator[tuple[str, bool]]:
    """The tool of each write that had an idempotency key, and whether it is a repeat that counts once on trust."""
    first_under_key: dict[object, Execution] = {}
    for each in executions_of_writes(episode, tools):
        name = each.call.name
        if each.took_effect != "no" and (key := _key(tools[name], leaves(each.call.args))):
            first = first_under_key.setdefault((name, key), each)
            yield name, first is not each and _made_the_same(first, each) is None


def _made_the_same(first: Execution, again: Execution) -> bool | None:
    """Whether two writes under one key name the same new thing, as they do if the key is honoured. None if unknown."""
    ids, others = _ids_of_what_it_made(first), _ids_of_what_it_made(again)
    same = [not ids[path].isdisjoint(others[path]) for path in ids.keys() & others.keys()]
    return any(same) if same else None


def _ids_of_what_it_made(write: Execution) -> dict[str, set[str]]:
    """By path, a result's `id`, or one named after its tool, as `charge_id` is. A `request_id` is new every time."""
    name, sent = write.call.name.lower(), {value for _, value in leaves(write.call.args)}
    ids: defaultdict[str, set[str]] = defaultdict(set)
    for path, value in leaves(_parsed(write.result.content) if write.result else None):
        nouns = set(words(path)) - {"id", "data", "result"}
        if _ID_PATH.search(path) and value not in sent and all(noun in name for noun in nouns):
            ids[path].add(value)
    return ids


def _own_ids(new: Sequence[tuple[str, str]]) -> list[str]:
    """Of a result's new values, the ids of what the write made. Its other fields may name things that were there."""
    named = [path for path, _ in new if _ID_PATH.search(path)]
    alike = [path for path, value in new if _ID_VALUE.fullmatch(value) and not volatile.is_clock(value[1:-1])]
    own = "id" if "id" in named else next(iter(named or alike), None)
    return [value for path, value in new if path == own]


def _listed_objects(value: object) -> Iterator[list[tuple[str, str]]]:
    """The `leaves` of each object in the outermost lists."""
    waiting = [("", value)]
    for path, each in waiting:
        if isinstance(each, dict):
            waiting += ((f"{path}.{key}".removeprefix("."), item) for key, item in each.items())
        elif isinstance(each, list):
            yield from (list(leaves({path: item})) for item in each if isinstance(item, dict))


def wordings_of_success(twin: Episode, tools: Tools) -> set[object]:
    """Unclear results that mean success, since a twin that completed got them and did not retry."""
    last = {(each.call.name, each.call.arguments): each for each in executions_of_writes(twin, tools)}
    made = {each.call.name for each in last.values() if each.took_effect == "yes"}
    return {_wording(each) for each in last.values() if each.call.name not in made} - {None}


def _wording(execution: Execution) -> object:
    """An unclear result, without its clocks and ids."""
    result = execution.result
    unclear = result and execution.took_effect == "unknown" and not result.is_error
    return (execution.call.name, volatile.blank(result.content)[0]) if result and unclear else None


def _names_of_fresh_ids(episode: Episode, other: Episode, tools: Tools) -> dict[str, str]:
    """Names each id that only this episode got by where it came from, so that it matches the other's.

    A read's arguments are part of the name: looking up another customer gives another id, and not a fresh one.
    """
    known = {value for _, values in _values_given(other) for value in values}
    names: dict[str, str] = {}
    for call, values in _values_given(episode):
        if not (own := [each for each in enumerate(values) if each[1] not in known]):
            continue
        is_read = (spec := tools.get(call.name)) and spec.effect not in WRITES
        asked = sorted((path, volatile.substitute(v, names)) for path, v in leaves(call.args) if is_read)
        source = hash((call.name, *asked))
        for position, value in own:
            names.setdefault(value, f"<{source} {position}>")
    return names


def _values_given(episode: Episode) -> Iterator[tuple[Call, list[str]]]:
    return ((each.call, volatile.blank(each.result.content)[1]) for each in episode.executions if each.result)


def _key(spec: ToolSpec, arguments: Iterable[tuple[str, str]]) -> str | None:
    return next((value for path, value in arguments if is_key(spec, path) and value != '""'), None)


def is_key(spec: ToolSpec, path: str) -> bool:
    return path == spec.idempotency_key or _KEY_ARGUMENT.search(path) is not None


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return volatile.blank(text)[1]


def leaves(value: object) -> Iterator[tuple[str, str]]:
    """Each plain value as text, with its path. A list's positions are left out, and 8, 8.0 and "8" are one value."""
    waiting = [("", value)]
    for path, each in waiting:
        if isinstance(each, dict):
            waiting += ((f"{path}.{key}".removeprefix("."), item) for key, item in each.items())
        elif isinstance(each, list):
            waiting += ((path, item) for item in each)
        elif each is not None:
            yield path, f'"{each}"'.replace('.0"', '"') if isinstance(each, float) else f'"{each}"'


def _by_tool(writes: Iterable[Write]) -> dict[str, list[Write]]:
    groups: defaultdict[str, list[Write]] = defaultdict(list)
    for write in writes:
        groups[write.spec.name].append(write)
    return groups
