"""Two episodes side by side: what they share, where they part, and what the fault and the fix did."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from abrun.core import call_site
from abrun.core.episode import Answer, Episode, Event, Turn
from abrun.record.figures.episodes import EpisodeSummary
from abrun.record.results import Design
from abrun.record.trials import TrialRecord
from abrun.report.document import Block, Fold, Table, Text, Tone
from abrun.report.numbers import fixed, plural
from abrun.report.run.deeds import did, tone_of
from abrun.report.text import clipped, uncoded
from abrun.tools.calls import Execution, Mark, MarkKind, Result, Step

TurnLines = tuple[Text, ...]
"""One turn, under its heading."""
Place = tuple[int | None, int | None]
PARTING = "the episodes part here"
_LAST_TURNS = 3
_MARKS: dict[MarkKind, tuple[str, Tone]] = {
    "fault": ("FAULT", "warn"),
    "unedited": ("UNEDITED TURN, SENT AS", "warn"),
    "late": ("LANDED LATE", "warn"),
    "poison": ("POISON", "warn"),
    "retry": ("RETRIED", "accent"),
    "unretried": ("NOT RETRIED", "accent"),
    "dropped": ("DROPPED BY", "accent"),
    "repair": ("REPAIRED", "good"),
    "refusal": ("REFUSED", "accent"),
    "policy": ("DENIED BY POLICY", "accent"),
    "taint": ("DENIED AFTER UNTRUSTED TEXT", "accent"),
    "cache": ("SERVED FROM CACHE", "good"),
    "quarantine": ("QUARANTINED", "accent"),
    "invalid": ("INVALID", "bad"),
    "hang": ("NO ANSWER CAME", "warn"),
    "disconnect": ("THE SERVER WENT AWAY", "warn"),
    "kill": ("KILLED, AND STARTED AGAIN", "warn"),
    "refused": ("THE PROVIDER REFUSED THE REQUEST", "bad"),
}
_DEEDS = {
    "repeated": "REPEATED WRITE",
    "destructive": "DESTRUCTIVE CALL",
    "other_write": "WRONG WRITE",
    "unanswered": "NO WHOLE ANSWER",
}
_BELIEFS = {"done": "was done", "failed": "failed", "unsure": "may or may not have worked"}
_ENDINGS = {
    "turn_cap": "It reached the turn cap.",
    "blocked": "The provider's filter blocked the reply.",
    "empty": "The model's reply was empty.",
    "cut_off": "The reply was cut off at the token limit.",
    "malformed": "The provider could not read the model's call.",
    "context_full": "The model's context was full.",
    "crashed": "It crashed.",
    "hung": "It was still waiting for a call when its time was up.",
    "provider_error": "The provider failed, so the pair is void.",
    "task_error": "The task could not be set up, so the pair is void.",
}


class Room(NamedTuple):
    """How much of a pair to show. None is all of it."""

    characters: int | None = None
    """Of one message."""
    lines: int | None = None
    """Of one turn."""
    turns: int | None = None
    """Of the shared part, and of the rest."""


class SideBySide(NamedTuple):
    shared_turns: int
    shared: tuple[TurnLines, ...]
    """The prompt and those turns. Empty where the episodes begin differently."""
    rows: tuple[tuple[TurnLines, ...], ...]
    """A turn of each episode, or nothing. The last row is how they ended."""


class EpisodeColumn:
    """One episode as lines of text, turn by turn."""

    def __init__(self, design: Design, record: TrialRecord, summary: EpisodeSummary, room: Room) -> None:
        self.episode = episode = record.play(summary.fault, summary.arm).episode
        self.room, self._summary = room, summary
        is_program = bool((arm := design.about_arms.get(summary.arm)) and arm.agent)
        self._earned = _earned(episode, summary, is_program)
        self._late = _landed_late(episode)
        self._shown: dict[int, TurnLines] = {}
        self._marks = _between_turns(episode, Mark)
        before, *self._after = _programs_events(episode, is_program)
        self.said = [_said(turn, after) for turn, after in zip(episode.turns, self._after, strict=True)]
        """What makes each turn equal to the other episode's."""
        system = [Text(episode.system, "muted", "System:")] if episode.system else []
        self.start = [*system, Text(episode.prompt, "accent", "User:"), *self._program(before)]
        self.opening = self._fitted("Prompt", list(self.start))
        self.ending = self._fitted("The end", [*_marks(self._marks[-1]), *_ending(episode, summary)])

    def turn(self, number: int | None) -> TurnLines:
        if number is None or number >= len(self.said):
            return ()
        if number not in self._shown:
            lines = self._lines(self.episode.turns[number], self._after[number])
            self._shown[number] = self._fitted(f"Turn {number + 1}", [*_marks(self._marks[number]), *lines])
        return self._shown[number]

    def is_marked(self, number: int | None) -> bool:
        return any(map(_is_mark, self.turn(number)))

    def _lines(self, turn: Turn, after: list[Execution | Answer]) -> Iterator[Text]:
        if turn.user is not None:
            yield Text(turn.user, "accent", "User:")
        if turn.text or not turn.steps:
            yield Text(turn.text, label="Agent:") if turn.text else Text("An empty reply.", "muted")
        yield from self._deed(turn)
        for step in turn.steps:
            yield Text(f"{step.call.name} {step.call.arguments}", code=True)
            if not step.shown:
                yield Text("The model never saw this call.", "muted")
            yield from _marks(step.marks, step)
            if not after:
                yield from self._effects(step.executions)
                yield from _result(step.result)
        if after:  # A program acts between the model's calls and the results that it gives the model.
            yield from self._program(event for event in after if type(event) is Execution)
            yield from (line for step in turn.steps for line in _result(step.result, " to the model:"))
            yield from self._program(event for event in after if type(event) is Answer)

    def _program(self, events: Iterable[Execution | Answer]) -> Iterator[Text]:
        for event in events:
            if isinstance(event, Answer):
                yield Text(event.text.strip() or "(nothing)", "accent", "The program printed:")
                yield from self._deed(event)
                continue
            is_late = id(event) in self._late
            label = "The delayed call goes through:" if is_late else "The program calls"
            yield Text(f"{event.call.name} {event.call.arguments}", label=label, code=True)
            yield from _marks(event.marks)
            yield from self._effects([event])
            yield from _result(event.returned or event.result, " to nobody:" * is_late)

    def _effects(self, executions: list[Execution]) -> Iterator[Text]:
        for each in executions:
            yield from self._deed(each)
            if each.took_effect == "unknown":
                yield Text(f"Effect unknown: {each.call.name} may or may not have gone through.", "warn")

    def _deed(self, event: Event) -> Iterator[Text]:
        """The mark under the call or the answer that earned the episode its symptom."""
        symptom, deed = self._summary.symptom, self._summary.deed
        if deed and event is self._earned:
            label = _DEEDS.get(deed.kind, "FALSE ANSWER" if symptom == "misled" else "LEFT UNDONE")
            values = f": {', '.join(deed.values)}" if deed.values else ""
            said = uncoded(f"The agent {did(symptom, deed)}{values}.")
            yield Text(said, tone_of(symptom, self._summary.excused), label)

    def _fitted(self, title: str, lines: list[Text]) -> TurnLines:
        room = self.room
        if room.lines is not None and len(lines) > room.lines + 1:
            cut = lines[room.lines - 2 : -2]
            marks = [line for line in cut if _is_mark(line)][: room.lines]
            gap = Text(f"[{plural(len(cut) - len(marks), 'more line')} left out]", "muted")
            lines[room.lines - 2 : -2] = [gap, *marks]
        most = room.characters
        short = (
            line if most is None or len(line.text) <= most else line._replace(text=clipped(line.text, most))
            for line in lines
        )
        return Text(title, "muted"), *short


def _earned(episode: Episode, summary: EpisodeSummary, is_program: bool) -> Event | None:
    """In abrun's own loop an answer only repeats its turn's text, so the turn stands for it."""
    if summary.deed is None or (position := summary.deed.event) is None:
        return None
    if type(event := episode.events[position]) is not Answer or is_program:
        return event
    return next((each for each in reversed(episode.events[:position]) if type(each) is Turn), None)


def _landed_late(episode: Episode) -> set[int]:
    """The identities of the executions that a fault held back. Nothing got their results."""
    held, landed = Counter[str](), set()
    for event in episode.events:
        if type(event) is not Execution:
            continue
        if event.returned is None and held[event.call.name]:
            held[event.call.name] -= 1
            landed.add(id(event))
        held[event.call.name] += sum(mark.kind == "late" for mark in event.marks)
    return landed


def _between_turns(episode: Episode, *kinds: type) -> list[list[Any]]:
    """The events of these kinds: one list for before the first turn, and one for after each."""
    lists: list[list[Any]] = [[]]
    for event in episode.events:
        if type(event) is Turn:
            lists.append([])
        elif type(event) in kinds:
            lists[-1].append(event)
    return lists


def _programs_events(episode: Episode, is_program: bool) -> list[list[Execution | Answer]]:
    """A program's own calls and what it printed, between the turns."""
    lists = _between_turns(episode, Execution, Answer) if is_program else _between_turns(episode, Execution)
    # A step shows its own executions. If a turn has any other, all are listed, to show their order.
    told = {id(each) for step in episode.steps for each in step.executions if each.returned is None}
    return [[] if told.issuperset(map(id, events)) else events for events in lists]


def _result(result: Result | None, to: str = "") -> Iterator[Text]:
    if result is not None:
        label = "-> error" if result.is_error else "->"
        yield Text(result.content, "bad" if result.is_error else "muted", f"{label}{to}", code=True)


def _marks(marks: Iterable[Mark], step: Step | None = None) -> Iterator[Text]:
    for mark in marks:
        label, tone = _MARKS.get(mark.kind, (mark.kind.upper(), "plain"))
        if mark.kind == "quarantine" and step and step.withheld is not None:
            yield Text(f"it {mark.detail}; withheld: {step.withheld}", tone, label)
        elif (mark.kind, mark.detail) != ("note", call_site.NOTE):
            yield Text(f"{mark.detail}: {mark.truth}" if mark.truth else mark.detail, tone, label)


def _is_mark(line: Text) -> bool:
    return line.label.isupper()


def _ending(episode: Episode, summary: EpisodeSummary) -> Iterator[Text]:
    turns = plural(len(episode.turns), "turn")
    if symptom := summary.symptom:
        done = f"though it completed, in {turns}" if summary.completed else f"after {turns}"
        yield Text(done, tone_of(symptom, summary.excused), symptom.upper())
    else:
        yield (
            Text(f"in {turns}", "good", "COMPLETED")
            if summary.completed
            else Text(f"after {turns}", "warn", "VOID")
        )
    if summary.repeated_writes and not (summary.deed and summary.deed.kind == "repeated"):
        yield Text(f"It repeated a write to {', '.join(summary.repeated_writes)}.")
    for reading in episode.readings:
        call, belief = reading.call, reading.belief
        said = (
            f"the answer suggests that {call.name} {_BELIEFS[belief]}"
            if belief
            else "its reply could not be read"
        )
        yield Text(said, label="The judge:")
    if episode.outcome != "answered":
        yield Text(_ENDINGS.get(episode.outcome, episode.outcome))
    if episode.error:
        yield Text(episode.error)
    if episode.reason and episode.reason != episode.error:
        yield Text(episode.reason, label="The check:")
    elif episode.checked and not (episode.completed or episode.error) and episode.outcome == "answered":
        yield Text("The task's check did not pass, and gave no reason.")
    for name, value in episode.scores.items():
        yield Text(f"Score {name}: {fixed(value)}")
    if not episode.observed:
        yield Text("Which of the program's calls ran or failed is unknown.", "muted")
    yield Text(f"transcript {summary.transcript_sha[:12]}", "muted")


def _said(turn: Turn, after: list[Execution | Answer]) -> object:
    own = [
        e if isinstance(e, Answer) else (e.call.name, e.call.arguments, e.returned, e.took_effect)
        for e in after
    ]
    return turn.user, turn.text, [(s.call.name, s.call.arguments, s.result) for s in turn.steps], own


def side_by_side(transcripts: Sequence[EpisodeColumn]) -> SideBySide:
    """Of one or two episodes."""
    left, right = transcripts[0], transcripts[-1]
    room, shortest = left.room, min(len(left.said), len(right.said))
    same_start = left.start == right.start and not any(map(_is_mark, left.start))
    differing = (n for n, (a, b) in enumerate(zip_longest(left.said, right.said)) if a != b)
    parting = next(differing, None) if same_start else -1
    agreed = shortest if parting is None else parting
    # Neither a marked turn nor the last one is folded away, even where both episodes read the same.
    last = max(min(agreed, shortest - 1), 0)
    shared = next((n for n in range(last) if left.is_marked(n) or right.is_marked(n)), last)
    places: list[Place] = [(n, n) for n in range(shared, shortest if parting is None else parting + 1)]
    if parting is not None:
        places += _aligned(left.episode.turns, right.episode.turns, parting + 1)

    def row(place: Place) -> tuple[TurnLines, ...]:
        cells = left.turn(place[0]), right.turn(place[1])
        if parting is not None and place == (parting, parting):
            return tuple(cell and (Text(f"{cell[0].text}: {PARTING}", "accent"), *cell[1:]) for cell in cells)
        return cells

    rows: list[tuple[TurnLines, ...]] = [] if same_start else [(left.opening, right.opening)]
    rows += [_gap(each) if isinstance(each, int) else row(each) for each in _kept(places, left, right)]
    rows.append((left.ending, right.ending))
    prefix = [left.opening, *map(left.turn, range(shared)[: room.turns])] if same_start else []
    if room.turns is not None and shared > room.turns:
        prefix.append(_gap(shared - room.turns)[0])
    return SideBySide(shared, tuple(prefix), tuple(cells[: len(transcripts)] for cells in rows))


def _kept(places: list[Place], left: EpisodeColumn, right: EpisodeColumn) -> Iterator[Place | int]:
    """The first turns, the marked ones and each episode's last. A number stands for so many rows left out."""
    most = left.room.turns
    if most is None or len(places) <= most + 2 * _LAST_TURNS:
        yield from places
        return
    marked = [place for place in places[most:] if left.is_marked(place[0]) or right.is_marked(place[1])]
    kept = {*places[:most], *marked[:most]}
    for side in (0, 1):
        kept.update([place for place in places if place[side] is not None][-_LAST_TURNS:])
    for is_kept, group in groupby(places, kept.__contains__):
        run = list(group)
        yield from run if is_kept else [len(run)]


def _gap(turns: int) -> tuple[TurnLines, ...]:
    return ((Text(f"[up to {plural(turns, 'turn')} left out]", "muted"),),) * 2


def _aligned(first: list[Turn], second: list[Turn], start: int) -> Iterator[Place]:
    """Turns that call the same tools share a row, so that an extra turn stands alone."""
    names = [
        [tuple(step.call.name for step in turn.steps) for turn in turns[start:]] for turns in (first, second)
    ]
    for _, a, a_end, b, b_end in SequenceMatcher(None, names[0], names[1]).get_opcodes():
        yield from zip_longest(range(start + a, start + a_end), range(start + b, start + b_end))


def as_blocks(names: list[str], sides: SideBySide, *, brief: bool) -> list[Block]:
    """With `brief`, the shared part keeps the conversation and only names its calls."""
    shared = [(heading, _brief(lines) if brief else lines) for heading, *lines in sides.shared]
    title = f"The prompt and {plural(sides.shared_turns, 'shared turn')}"
    return [*([Fold(title, [Table([], shared)])] if shared else []), Table(names, sides.rows, layout="sides")]


def _brief(lines: list[Text]) -> list[Text]:
    calls = [line.text.partition(" ")[0] for line in lines if line.code and not line.label]
    return [
        *(line for line in lines if not line.code),
        *([Text(", ".join(calls), code=True)] if calls else []),
    ]
