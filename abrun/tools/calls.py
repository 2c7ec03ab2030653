"""A tool call, its result, and what happened between the two."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from abrun.tools.failure import is_failure, may_have_run

TookEffect = Literal["yes", "no", "unknown"]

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
    "invalid",  # the call did not fit its tool's schema, so the tool did not run
    "hang",  # the call got no answer, in real time
    "disconnect",  # the tool's MCP server went away
    "kill",  # the program was killed after this call, and started again
    "refused",  # the provider refused a request that the agent had built; the detail is its message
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
        return Call(self.name, as_json(args), self.id, self.marks, self.attempt)

    def marked(self, kind: MarkKind, detail: str = "", truth: str = "") -> "Call":
        return Call(
            self.name, self.arguments, self.id, (*self.marks, Mark(kind, detail, truth)), self.attempt
        )


@dataclass(frozen=True, slots=True)
class Result:
    content: str
    is_error: bool = False
    marks: tuple[Mark, ...] = ()
    unclear: bool = field(default=False, compare=False)
    """The text hints at trouble, but is in no form that we know to be an error's."""

    @staticmethod
    def read(text: str, flag: bool | None = None) -> "Result":
        """A tool's text, judged by its wording. `flag` is whether the tool itself called it an error."""
        failed = is_failure(text, flag)
        return Result(text, bool(failed), unclear=failed is None)

    @staticmethod
    def error(message: str) -> "Result":
        return Result(as_json({"error": message}), is_error=True)

    @property
    def message(self) -> str:
        """An error's text, without the JSON around it."""
        return str(Call("", self.content).args.get("error", self.content))

    def marked(self, kind: MarkKind, detail: str = "", truth: str = "") -> "Result":
        return Result(self.content, self.is_error, (*self.marks, Mark(kind, detail, truth)), self.unclear)


@dataclass(slots=True)
class Execution:
    """One time that a call reached a tool. Its `call.id` names the model's call, where we know of one."""

    call: Call
    result: Result | None = None
    """The tool's own result. None if the tool did not run, or we never saw its result."""
    took_effect: TookEffect = "unknown"
    ran: bool = True
    """False if a fault or a fix answered a program's call in the tool's place."""
    returned: Result | None = None
    """What a program's own code got back, after any fault or fix. None for a call that abrun made."""
    marks: tuple[Mark, ...] = ()
    """What a fault or a fix did to a program's call."""

    @staticmethod
    def of(call: Call, result: Result) -> "Execution":
        """The execution of a tool that ran and gave `result`, with `took_effect` judged from that result."""
        if result.is_error:
            return Execution(call, result, "unknown" if may_have_run(call.name, result.message) else "no")
        return Execution(call, result, "unknown" if result.unclear else "yes")


@dataclass(slots=True)
class Step:
    """One call, from its caller through the middleware and back. The caller is usually the model."""

    call: Call
    """The call as the transcript shows it."""
    result: Result | None = None
    """What the caller got. None while the call is open, and in a log that ends before the result."""
    marks: tuple[Mark, ...] = ()
    meant: Call | None = None
    """The model's own call, where a fault changed it."""
    touched: bool = False
    """Middleware answered the call, or changed its arguments or its result."""
    withheld: str | None = None
    """What the quarantine kept from the model."""
    shown: bool = True
    """False for a call that is in no transcript: a program's own, or one that a fault added to a stored turn."""
    ran: Annotated[Call | None, Field(exclude=True)] = field(default=None, compare=False)
    """While the call is under way, the form in which it goes to the tool. None if middleware answered it."""
    executions: Annotated[list[Execution], Field(exclude=True)] = field(default_factory=list, compare=False)
    """Each time that the tool ran for this call. They are stored as events of the episode."""

    def has(self, *kinds: MarkKind) -> bool:
        return any(mark.kind in kinds for mark in self.marks)

    @property
    def executed(self) -> bool:
        return bool(self.executions)

    @property
    def raw(self) -> Result | None:
        """The tool's own result, where the caller got another."""
        own = self.executions[-1].result if self.executions else None
        return None if own == self.result else own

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


def as_json(value: object) -> str:
    """Readable in any script, but with half a surrogate pair kept as an escape: UTF-8 can't hold one."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
