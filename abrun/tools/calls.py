"""A tool call, its result, and what happened between the two."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

MarkKind = Literal[
    "fault",  # an injector fired; the detail is its name
    "unedited",  # the model was shown its own call after all; the detail is the faulty call
    "late",  # the call was answered, and runs only after the agent's next one
    "retry",  # middleware sent the call again; the detail says why
    "unretried",  # middleware asked to send the call again, and could not; the detail says why not
    "dropped",  # middleware proposed no call in this one's place
    "poison",  # the detail is a plain phrase by which the poison is known in a request
    "repair",
    "refusal",  # the kernel found the call invalid and could not repair it
    "policy",  # denied by a rule
    "taint",  # denied after an untrusted result
    "cache",  # the detail is the tier: pure, static or content
    "quarantine",
    "invalid",  # the call reached the tool's door and did not fit its schema
    "note",  # free for users' middleware
]


@dataclass(frozen=True, slots=True)
class Mark:
    kind: MarkKind
    detail: str = ""
    truth: str = field(default="", compare=False)
    """Of a fault: what really happened, such as "the write went through"."""


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: str
    """The raw argument string, which need not be valid JSON."""
    id: str = ""
    marks: tuple[Mark, ...] = ()
    attempt: int = field(default=1, compare=False)
    """2 when middleware has sent the call again, and so on. The pipeline sets it."""

    @property
    def args(self) -> dict[str, Any]:
        """The arguments as a new dict; empty when they are not a JSON object."""
        try:
            value = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}

    def with_args(self, args: object) -> "Call":
        return Call(self.name, _json(args), self.id, self.marks, self.attempt)

    def marked(self, kind: MarkKind, detail: str = "", truth: str = "") -> "Call":
        return Call(
            self.name, self.arguments, self.id, (*self.marks, Mark(kind, detail, truth)), self.attempt
        )


@dataclass(frozen=True, slots=True)
class Result:
    content: str
    is_error: bool = False
    marks: tuple[Mark, ...] = ()

    @staticmethod
    def error(message: str) -> "Result":
        return Result(_json({"error": message}), is_error=True)

    @property
    def message(self) -> str:
        """An error's text, without the JSON around it."""
        return str(Call("", self.content).args.get("error", self.content))

    def marked(self, kind: MarkKind, detail: str = "", truth: str = "") -> "Result":
        return Result(self.content, self.is_error, (*self.marks, Mark(kind, detail, truth)))


@dataclass(frozen=True, slots=True)
class Execution:
    """One time that a tool really ran, with its own result. That is None where abrun never saw it."""

    call: Call
    result: Result | None


@dataclass(slots=True)
class Step:
    """One call from the model to its result."""

    call: Call
    """The call as the transcript shows it."""
    result: Result | None = None
    """What the model read. None while the call is open, and in a log that ends before the result."""
    marks: tuple[Mark, ...] = ()
    meant: Call | None = None
    """The model's own call, where a fault changed it."""
    ran: Call | None = None
    """The last call that was handed to the tool. None when middleware answered in its place."""
    raw: Result | None = None
    """The tool's own result of that call, where middleware changed it."""
    withheld: str | None = None
    """What the quarantine kept from the model."""
    shown: bool = True
    """False for a call that a fault added to a signed turn: it ran, but no transcript holds it."""
    runs: tuple[Execution, ...] | None = None
    """The executions of a call that was sent again or ran late. For any other, `ran` and `raw` tell."""

    def has(self, *kinds: MarkKind) -> bool:
        return any(mark.kind in kinds for mark in self.marks)

    @property
    def executed(self) -> bool:
        if self.runs is not None:
            return bool(self.runs)
        return self.ran is not None and not self.has("invalid")

    @property
    def executions(self) -> list[Execution]:
        """Every time that the tool really ran."""
        if self.runs is not None:
            return list(self.runs)
        return [Execution(self.ran, self.raw or self.result)] if self.ran and self.executed else []

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.is_error

    @property
    def succeeded(self) -> bool:
        """Not the opposite of `failed`: an agent that gives up never sends its last result."""
        return self.result is not None and not self.result.is_error


class CallIds:
    """Results are matched to calls by id, and models send empty and repeated ones."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def unique(self, call_id: str) -> str:
        number = len(self._used)
        while not call_id or call_id in self._used:
            number += 1
            call_id = f"call{number:05}"  # Nine letters and digits: Mistral takes no other form.
        self._used.add(call_id)
        return call_id


def _json(value: object) -> str:
    """Readable in any script, but with half a surrogate pair kept as an escape: UTF-8 can't hold one."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
