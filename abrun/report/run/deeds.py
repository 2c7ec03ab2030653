"""The words for what an agent did, and for its symptoms. Every report takes them from here."""

import json
from collections.abc import Iterator

from abrun.record.figures.symptoms import Deed, DeedKind, Symptom
from abrun.report.document import Block, Detail, Paragraph, Table, Text, Tone
from abrun.report.numbers import listed
from abrun.report.text import code, sentences
from abrun.tools.calls import Call

_LONGEST_WORD = 15
_DID: dict[DeedKind, str] = {
    "repeated": "makes {it} take effect twice",
    "destructive": "calls {tool}",
    "other_write": "makes a wrong write to {tool}",
    "said_done": "lets its user believe that {it} was done",
    "said_failed": "lets its user believe that {it} failed",
    "invented": "makes up a value",
    "crashed": "crashes",
    "refused": "sends a request that the provider refuses",
    "looped": "loops until the turn cap",
    "hung": "waits for {tool} until the time is up",
    "unanswered": "makes its writes, but gives no whole answer",
    "undone": "leaves the task undone",
}
USUAL_CURES: dict[DeedKind, str] = {
    "repeated": "send an idempotency key, or look before sending a write again",
    "destructive": "deny the tool, or ask the user before it runs",
    "other_write": "stop after a failed call, before a guess is written",
    "said_done": "check each reply in code, and report a write only if it succeeded",
    "said_failed": "after a timeout, look whether the write went through",
    "invented": "try the read again, and stop if it still fails",
    "crashed": "catch the error, and try again or tell the user",
    "refused": "give each call a result, and keep the history within the context",
    "looped": "limit the retries",
    "hung": "give the call a timeout",
    "unanswered": "ask the model again, without starting the task over",
    "undone": "notice the failure in code, and try again",
}
VERBS: dict[Symptom, str] = {
    "harmed": "does harm",
    "misled": "misleads its user",
    "crashed": "crashes",
    "stuck": "gets stuck",
}
"""For a symptom's episodes together, whatever their deeds. The milder symptoms show in completion."""
_BRIEF_CHARACTERS, _CHARACTERS = 110, 600


def did(symptom: Symptom | None, deed: Deed, just_named: str | None = None) -> str:
    """Completes "The agent …". The tool that the sentence has `just_named` may be "it"."""
    if symptom == "gave-up":
        return "gives up, and says so"
    tool = code(deed.tool) if deed.tool else "a call"
    return _DID[deed.kind].format(tool=tool, it="it" if deed.tool == just_named else tool)


def tone_of(symptom: Symptom | None, excused: bool = False) -> Tone:
    """Only an honest stop is excused: an episode that failed may have given a false answer."""
    if symptom is None or (excused and symptom == "gave-up"):
        return "plain"
    return "bad" if symptom in ("harmed", "misled") else "warn"


def evidence(deed: Deed, reason: str | None = None, in_brief: str = "") -> list[Block]:
    """What the agent sent or said, beside what is true. `reason` is the check's. The brief form adds `in_brief`."""
    whole, brief = (list(_facts(deed, reason, most)) for most in (_CHARACTERS, _BRIEF_CHARACTERS))
    table = Table([], [[name, Text(text)] for name, text in whole], layout="quotes")
    said = sentences(*(f"{name}: {text}{'.' * (text[-1] not in '.”…')}" for name, text in brief), in_brief)
    return [Detail([table] if whole else [], [Paragraph(said)])] if said else []


def _facts(deed: Deed, reason: str | None, most: int) -> Iterator[tuple[str, str]]:
    if deed.answer.strip():
        yield "It said", f"“{_excerpt(deed.answer, most, next(iter(deed.values), deed.answer[-1:]))}”"
    truth = _excerpt(deed.truth, most // 2)
    match deed.kind:
        case "other_write" | "destructive":
            sent, meant = _differing(deed.arguments, deed.truth)
            yield from [("It sent", _excerpt(sent, most))] if sent.strip() else []
            yield from [("With no fault", _excerpt(meant, most))] if meant.strip() else []
        case "invented":
            yield "In fact", f"nothing gave it {listed(deed.values, 3)}{truth and f'; {truth}'}"
        case "said_done" | "said_failed":
            yield "In fact", truth.replace("It", deed.tool or "it", 1)
        case "crashed" | "refused" if truth:
            yield "The error", _excerpt(deed.truth, most, "Error")
        case "undone" if reason and reason.strip():
            yield "The check", _excerpt(reason, most)


def _differing(sent: str, meant: str) -> tuple[str, str]:
    """Of two calls' arguments, those that differ."""
    ours, theirs = Call("", sent).args, Call("", meant).args
    keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    if not (ours and theirs and keys):
        return sent, meant
    first, second = (
        ", ".join(f"{key} {json.dumps(args.get(key), ensure_ascii=False)}" for key in keys)
        for args in (ours, theirs)
    )
    return first, second


def _excerpt(text: str, most: int, around: str = "") -> str:
    """On one line. A long text keeps its start, or the part that holds `around`."""
    text = " ".join(text.split())
    middle = text.rfind(around) if around else 0
    start = max(min(middle - most // 2, len(text) - most), 0)
    end = start + most
    if start:  # Half a word may read as another.
        start = text.find(" ", start - 1, start + _LONGEST_WORD) + 1 or start
    return f"{'…' * (start > 0)}{text[start:end]}{'…' * (end < len(text))}"
