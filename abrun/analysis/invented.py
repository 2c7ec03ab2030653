"""Values that an agent states though nothing gave them to it. A false alarm is worse than a miss."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from abrun.analysis.given import Given, counts_in
from abrun.analysis.statements import SMALL, Place, Statement, statements_in
from abrun.analysis.values import Value, unescaped, values_in, without_colours
from abrun.core.episode import Answer, Episode, UserMessage
from abrun.tools.calls import Call, Step

_MOST_CHECKED = 100
"""How many different values are looked for, among the last that an agent stated. It keeps the work linear."""
_FEW_FIGURES = 4
_QUANTITY = re.compile(r"amount|price|total|cost|fare|value", re.IGNORECASE)
_ARGUMENT = re.compile(r'"(\w{1,64})\\?"\s*:')
_COUNT = re.compile(r"(?<![\w.,$€£])\d\d?(?= ?[x×]| [^\W\dA-Z])")
_NOTHING = re.compile(r"(?:[\s{}\[\],]|\"\w*\":|\"\"|null|None)*+")


def invented_values(episode: Episode, twin: Episode) -> list[str]:
    """The figures, dates and ids in the answers of an episode that lost a read's result, which nothing gave it."""
    before, after = _split_at_loss(episode)
    statements = list(_statements(after))
    if not statements:
        return []
    given = _given(episode, twin, before, after)
    given.use(_counts(after))
    usual, lost = _places_in_twin(twin, given)
    found: dict[str, None] = {}
    for statement in _last(each for each in statements if each.is_a_claim or each.place in lost):
        value = statement.value
        if value.text in usual or statement.place in usual:
            continue
        if statement.follows_from(given) and not given.in_another_currency(value, statement.currency):
            given.use(value.amounts)
        else:
            found[value.text] = None
    return list(found)


def _split_at_loss(episode: Episode) -> tuple[Episode, Episode]:
    """The events before the first call that failed, was faulted or came back empty, and the rest."""
    events = episode.events
    at = next((n for n, event in enumerate(events) if any(map(_is_lost, Episode(events=[event]).calls))), 0)
    before, after = Episode(), Episode()
    before.events, after.events = events[:at], events[at:]  # `add` would change the turns.
    return before, after


def _is_lost(step: Step) -> bool:
    return step.failed or step.has("fault") or bool(step.result and _NOTHING.fullmatch(step.result.content))


def _given(episode: Episode, twin: Episode, before: Episode, after: Episode) -> Given:
    """All that the episode was given, except for its own guesses as they came back through later tools."""
    given = Given(_told(episode))
    for text in (*_answers(before), *(step.call.arguments for step in before.calls)):
        given.add(text, has_operands=False)  # Its own choices, such as the date of "next Friday".
    for text in _results(before.calls):
        given.add(text)
    lost = next((step.call.name for step in after.calls if _is_lost(step)), "")
    fed = _arguments_fed_by(lost, twin)
    checks = 0
    for step in after.calls:
        guesses, is_worked_on = [], False
        for name, value in _arguments(step.call):
            is_needed = (step.call.name, name) in fed or bool(value.amounts and _QUANTITY.match(name))
            if step.call.name == lost or not (is_needed or (step.failed and value.kind == "id")):
                # To say what it searched for, or a name that it was free to choose, is no invention.
                given.add(value.text, has_operands=False)
            elif (checks := checks + 1) <= _MOST_CHECKED and not given.explains(value):
                guesses.append(value)
                is_worked_on |= bool(value.amounts)
        for text in _results([step]):
            given.add(_without(text, guesses, is_worked_on), has_operands=not step.failed)
    return given


def _arguments_fed_by(tool: str, twin: Episode) -> set[tuple[str, str]]:
    """The tools and arguments to which the twin passed something from the result of `tool`."""
    result, told = Given(_results(step for step in twin.calls if step.call.name == tool)), Given(_told(twin))
    passed = {(step.call.name, name): value for step in twin.calls for name, value in _arguments(step.call)}
    return {
        argument
        for argument, value in islice(passed.items(), _MOST_CHECKED)
        if _is_distinctive(value) and result.holds(value) and not told.holds(value)
    }


def _without(result: str, guesses: list[Value], is_worked_on: bool) -> str:
    """A result without the guesses in it. A few figures computed from a guessed one are removed too."""
    if not guesses:
        return result
    result = unescaped(result)
    values, guessed = list(values_in(result)), Given(guess.text for guess in guesses)
    is_computed = is_worked_on and sum(bool(value.amounts) for value in values) <= _FEW_FIGURES
    kept, at = [], 0
    for value in values:
        if (is_computed and value.amounts) or guessed.holds(value):
            kept.append(result[at : value.start])
            at = value.end
    return " ".join((*kept, result[at:]))


def _places_in_twin(twin: Episode, given: Given) -> tuple[set[str | Place], set[Place]]:
    """What the twin also states with no source, such as a run's id; and where it states what `given` lacks."""
    twins = Given((*_told(twin), *_results(twin.calls)))
    twins.use(_counts(twin))
    usual: set[str | Place] = set()
    lost: set[Place] = set()
    for statement in _last(_statements(twin)):
        value = statement.value
        if not twins.holds(value):
            # Below 1, as with what a run's tokens cost, some quotient fits by chance.
            if (
                min(value.amounts, default=1) < 1
                or statement.follows_from(given)
                or not statement.follows_from(twins)
            ):
                usual |= {value.text, statement.place}
        elif _is_distinctive(value) and not (given.holds(value) or statement.in_a_log):
            lost.add(statement.place)
    return usual, lost


def _is_distinctive(value: Value) -> bool:
    return not (value.text.isdecimal() and min(value.amounts, default=0) <= SMALL)


def _statements(episode: Episode) -> Iterator[Statement]:
    return (statement for answer in _answers(episode) for statement in statements_in(answer))


def _last(statements: Iterable[Statement]) -> list[Statement]:
    distinct = {(each.value.text, each.currency, each.place): each for each in statements}
    return list(distinct.values())[-_MOST_CHECKED:]


def _counts(episode: Episode) -> Iterator[float]:
    """The counts in its answers, as in "3 nights", by which it may have multiplied."""
    for answer in _answers(episode):
        yield from (*counts_in(answer), *map(float, _COUNT.findall(answer)))


def _answers(episode: Episode) -> Iterator[str]:
    return (without_colours(event.text) for event in episode.events if type(event) is Answer)


def _told(episode: Episode) -> list[str]:
    return [episode.system, *(event.text for event in episode.events if type(event) is UserMessage)]


def _results(steps: Iterable[Step]) -> Iterator[str]:
    return (step.result.content for step in steps if step.result)


def _arguments(call: Call) -> Iterator[tuple[str, Value]]:
    """Each value in a call's arguments, at any depth, with the name that it stands under."""
    _, *rest = _ARGUMENT.split(unescaped(call.arguments))
    for name, text in zip(rest[::2], rest[1::2], strict=True):
        yield from ((name, value) for value in values_in(text))
