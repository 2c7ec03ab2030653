"""Saying where a replay first differs from its record."""

from itertools import count

from abrun.core.episode import Turn
from abrun.record.results import RunResult
from abrun.record.trials import Play, TrialRecord

MOST_DIFFERENCES = 20


def reply_facts(turn: Turn) -> list[tuple[str, object]]:
    return [
        ("the model's text", turn.text),
        ("the token count", turn.usage),
        ("the served model", turn.served_model),
        ("the model's time", turn.seconds),
        ("whether poison was sent", turn.poisoned),
    ]


def contrast(was: object, now: object) -> str:
    """Both values, from a little before the first character in which they differ."""
    old, new = str(was), str(now)
    differs_at = next(at for at, a, b in zip(count(), old + "\0", new + "\1", strict=False) if a != b)
    start = max(0, differs_at - 40)
    old, new = (
        "…" * (start > 0) + text[start : start + 120] + "…" * (len(text) > start + 120) for text in (old, new)
    )
    return f"recorded {old}, replayed {new}"


def where(record: TrialRecord, play: Play) -> str:
    return f"{record.id}, {play.injector}, {play.arm} arm, "


def as_replay(result: RunResult, differences: list[str]) -> RunResult:
    if len(differences) > MOST_DIFFERENCES:
        differences[MOST_DIFFERENCES:] = [f"And {len(differences) - MOST_DIFFERENCES} more differences."]
    return result.model_copy(update={"source": "replay", "differences": differences})
