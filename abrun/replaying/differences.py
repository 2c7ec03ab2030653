"""Saying where a replay first differs from its record."""

from collections.abc import Callable, Iterable
from itertools import count, zip_longest
from typing import Literal

from abrun.core.episode import Turn
from abrun.record.results import RunResult
from abrun.record.trials import Play, TrialRecord
from abrun.redaction import same_but_for_secrets

MOST_DIFFERENCES = 20
Fact = tuple[str, object]


def reply_facts(turn: Turn) -> list[Fact]:
    return [
        ("the model's text", turn.text),
        ("the token count", turn.usage),
        ("the served model", turn.served_model),
        ("the model's time", turn.seconds),
        ("the form of the history", turn.form),
        ("whether poison was sent", turn.poisoned),
    ]


def first_unequal(
    recorded: Iterable[Fact], replayed: Iterable[Fact], plain: Callable[[str], str] = str
) -> tuple[str, object, object] | None:
    """What differs first, with both values. Texts are compared as `plain` gives them."""
    for (what, was), (other, now) in zip_longest(recorded, replayed, fillvalue=("", None)):
        if was == now:
            continue
        if not (
            isinstance(was, str) and isinstance(now, str) and same_but_for_secrets(plain(was), plain(now))
        ):
            return what or other, was, now
    return None


def both_values(was: object, now: object) -> str:
    """Both values, from a little before the first character in which they differ."""
    old, new = str(was), str(now)
    differs_at = next(at for at, a, b in zip(count(), old + "\0", new + "\1", strict=False) if a != b)
    start = max(0, differs_at - 40)
    return f"recorded {_excerpt(old, start)}, replayed {_excerpt(new, start)}"


def where(record: TrialRecord, play: Play) -> str:
    return f"{record.id}, {play.fault}, {play.arm} arm, "


def as_replay(result: RunResult, replayed: Literal["record", "code"], differences: list[str]) -> RunResult:
    if len(differences) > MOST_DIFFERENCES:
        differences[MOST_DIFFERENCES:] = [f"And {len(differences) - MOST_DIFFERENCES} more differences."]
    return result.model_copy(update={"source": "replay", "replayed": replayed, "differences": differences})


def _excerpt(text: str, start: int) -> str:
    return ("…" if start else "") + text[start : start + 120] + ("…" if len(text) > start + 120 else "")
