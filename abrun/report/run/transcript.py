"""Two episodes side by side: the shared prefix, where they diverge, and what fault and kernel did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal

from abrun.core.episode import Episode, Turn, canonical_arguments
from abrun.report.finding import Tone
from abrun.report.numbers import plural
from abrun.report.tables import Badge
from abrun.tools.calls import Mark, MarkKind, Step


@dataclass(frozen=True)
class Room:
    """How much of a pair to show. None is all of it."""

    characters: int | None = None
    """Of one message."""
    lines: int | None = None
    """Of one turn."""
    turns: int | None = None
    """Of the shared prefix, and of each arm after it."""


@dataclass(frozen=True)
class Line:
    kind: Literal["system", "user", "text", "call", "result", "error", "note"]
    text: str
    badge: Badge | None = None


@dataclass(frozen=True)
class TurnView:
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Row:
    turns: tuple[TurnView | None, TurnView | None]
    diverges: bool = False
    """The first turn in which the arms' models said or read something different."""


@dataclass(frozen=True)
class Side:
    arm: str
    ending: Badge
    notes: list[str]
    sha: str


@dataclass(frozen=True)
class Sides:
    shared_turns: int
    shared: list[TurnView]
    """The prompt and those turns. Empty where the arms' prompts differ."""
    rows: list[Row]
    arms: list[Side]

    @property
    def size(self) -> int:
        """Roughly the bytes that showing it takes."""
        turns = [*self.shared, *(turn for row in self.rows for turn in row.turns if turn)]
        return sum(len(line.text) + 60 for turn in turns for line in turn.lines)


_MARKS: dict[MarkKind, Badge] = {
    "fault": Badge("FAULT", "warn"),
    "unedited": Badge("SIGNED TURN, SENT AS", "warn"),
    "poison": Badge("POISON", "warn"),
    "repair": Badge("REPAIRED", "good"),
    "refusal": Badge("REFUSED", "accent"),
    "policy": Badge("DENIED BY POLICY", "accent"),
    "taint": Badge("DENIED AFTER UNTRUSTED TEXT", "accent"),
    "cache": Badge("SERVED FROM CACHE", "good"),
    "quarantine": Badge("QUARANTINED", "accent"),
    "invalid": Badge("INVALID", "bad"),
    "note": Badge("NOTE", "plain"),
}


def side_by_side(arms: Sequence[str], episodes: Sequence[Episode], room: Room) -> Sides:
    first, second = (episode.turns for episode in episodes)
    longest = max(len(first), len(second))
    same_start = len({(episode.system, episode.prompt) for episode in episodes}) == 1
    differing = (n for n, (a, b) in enumerate(zip_longest(first, second)) if _said(a) != _said(b))
    agreed = next(differing, longest) if same_start else -1
    # A marked turn is never folded away, even where both arms read the same.
    marked = (n for n in range(agreed) if _is_marked(first[n]) or _is_marked(second[n]))
    shared = next(marked, max(agreed, 0))
    end = longest if room.turns is None else shared + room.turns

    def view(turns: list[Turn], index: int | None) -> TurnView | None:
        return None if index is None or index >= len(turns) else _turn(index, turns[index], room)

    in_step = [(n, n) for n in range(shared, min(agreed + 1, end, longest))]
    places = [*in_step, *_aligned(first[:end], second[:end], agreed + 1)]
    rows = [Row((view(first, a), view(second, b)), a == b == agreed) for a, b in places]
    openings = (_opening(episodes[0], room), _opening(episodes[1], room))
    return Sides(
        shared_turns=shared,
        shared=[openings[0], *_prefix(first[:shared], room)] if same_start else [],
        rows=rows if same_start else [Row(openings, diverges=True), *rows],
        arms=[_side(arm, episode, end, room) for arm, episode in zip(arms, episodes, strict=True)],
    )


def _opening(episode: Episode, room: Room) -> TurnView:
    lines = [Line("system", _clipped(episode.system, room))] if episode.system else []
    return TurnView("Prompt", [*lines, Line("user", _clipped(episode.prompt, room))])


def _prefix(turns: list[Turn], room: Room) -> list[TurnView]:
    views = [_turn(index, turn, room) for index, turn in enumerate(turns[: room.turns])]
    if left_out := len(turns) - len(views):
        views.append(TurnView("Then", [Line("note", f"[{plural(left_out, 'more shared turn')} left out]")]))
    return views


def _said(turn: Turn | None) -> object:
    if turn is None:
        return None
    steps = [(s.call.name, canonical_arguments(s.call.arguments), s.result) for s in turn.steps if s.shown]
    return turn.user, turn.text, steps


def _is_marked(turn: Turn) -> bool:
    return any(step.marks for step in turn.steps)


def _aligned(first: list[Turn], second: list[Turn], start: int) -> Iterator[tuple[int | None, int | None]]:
    """Turns that call the same tools share a row, so that an extra turn stands alone."""
    names = [
        [tuple(step.call.name for step in turn.steps) for turn in turns[start:]] for turns in (first, second)
    ]
    for _, a, a_end, b, b_end in SequenceMatcher(None, names[0], names[1]).get_opcodes():
        yield from zip_longest(range(start + a, start + a_end), range(start + b, start + b_end))


def _turn(index: int, turn: Turn, room: Room) -> TurnView:
    lines = [Line("user", turn.user)] if turn.user is not None else []
    if turn.text or not turn.steps:
        lines.append(Line("text", turn.text) if turn.text else Line("note", "An empty reply."))
    lines += [line for step in turn.steps for line in _step(step)]
    kept = [Line(line.kind, _clipped(line.text, room), line.badge) for line in lines[: room.lines]]
    if left_out := len(lines) - len(kept):
        kept.append(Line("note", f"[{plural(left_out, 'more line')} left out]"))
    return TurnView(f"Turn {index + 1}", kept)


def _step(step: Step) -> Iterator[Line]:
    yield Line("call", f"{step.call.name} {step.call.arguments}")
    if not step.shown:
        yield Line("note", "The fault added this call to a signed turn: it ran, but the model never saw it.")
    for mark in step.marks:
        yield Line("note", _detail(mark, step), _MARKS[mark.kind])
    if step.result is not None:
        yield Line("error" if step.failed else "result", step.result.content)


def _detail(mark: Mark, step: Step) -> str:
    meant, call = step.meant, step.call
    if mark.kind == "fault" and meant and (meant.name, meant.arguments) != (call.name, call.arguments):
        return (
            f"{mark.detail}; the model wrote {f'{meant.name} ' * (meant.name != call.name)}{meant.arguments}"
        )
    if mark.kind == "quarantine" and step.withheld is not None:
        return f"it {mark.detail}; withheld: {step.withheld}"
    return mark.detail


def _side(arm: str, episode: Episode, end: int, room: Room) -> Side:
    turns = len(episode.turns)
    notes = [f"[{plural(turns - end, 'more turn')} left out]"] if turns > end else []
    if episode.error:
        notes.append(_clipped(episode.error, room))
    how = "" if episode.outcome == "answered" else f" ({episode.outcome.replace('_', ' ')})"
    tone: Tone = "good" if episode.completed else "bad"
    ending = f"{'completed in' if episode.completed else 'not completed after'} {plural(turns, 'turn')}{how}"
    return Side(arm, Badge(ending, tone), notes, episode.transcript_sha())


def _clipped(text: str, room: Room) -> str:
    if room.characters is None or len(text) <= room.characters:
        return text
    return f"{text[: room.characters]} [{plural(len(text) - room.characters, 'more character')} left out]"
