"""What a failed call tells a fix. It has the error's text and the tool's declaration, as in production."""

import re
from typing import Literal

from abrun.core.episode import canonical_arguments
from abrun.tools.calls import Call, Result
from abrun.tools.failure import STATUS, may_have_run, without_names
from abrun.tools.toolbox import Toolbox

Failure = Literal[
    "invalid",  # the call does not fit its tool
    "denied",  # by a policy or a fix
    "refused",  # the service turned the request away before it ran
    "unknown",  # the request may have run
    "other",  # the tool's own objection, such as "no such order"
]

_REFUSED = re.compile(
    r"too ?many ?requests|rate[ _-]?limit|throttl|service[ _]?unavailable|connection ?refused|econnrefused"
    r"|slow ?down|ThroughputExceeded|too many clients|(?:can ?not|could not|failed to) connect\b"
    r"|all connection attempts failed|name or service not known|name resolution|enotfound"
    rf"|(?:{STATUS}|^)(?:429|503)\b",
    re.IGNORECASE,
)
_OBJECTION = re.compile(
    r"not ?found|no such|\bno \w+ (?:with|named|found)|not exist|already|invalid|validation|declined|denied"
    r"|forbidden|unauthori[sz]ed|insufficient|not enough|violates|not allowed|\bmust\b|required|log in"
    rf"|(?:{STATUS}|^)4(?!08|09|99)\d\d\b",
    re.IGNORECASE,
)
# What is invalid or not found may be the reply, to a request that ran.
_OF_THE_REPLY = re.compile(r"respon[sd]|reply|connection|network|json|decod|pars|chunk", re.IGNORECASE)


def failure_of(tools: Toolbox, call: Call, result: Result) -> Failure:
    message = result.message
    if message.startswith(("Denied by policy", "Not sent:", "Stopped:")):
        return "denied"
    if message.startswith(("Invalid arguments for", "Unknown tool")):
        return "invalid"
    if may_have_run(call.name, message):
        return "unknown"
    text = without_names(call.name, message)
    if _REFUSED.search(text):
        return "refused"
    if _OF_THE_REPLY.search(text):
        return "unknown"
    # Only now, since a lenient tool, or a repair further down, may have run a call that doesn't fit.
    entry = tools.entry(call.name)
    if entry is None or entry.valid(call.arguments) is None:
        return "invalid"
    # A write may have run unless its error says otherwise.
    return "other" if entry.reads or _OBJECTION.search(text) else "unknown"


def is_write(tools: Toolbox, call: Call) -> bool:
    """A tool that declares no effect counts as a write."""
    entry = tools.entry(call.name)
    return entry is None or not entry.reads


def identity(call: Call) -> tuple[str, str]:
    """Equal for calls that differ only in key order and spacing."""
    return call.name, canonical_arguments(call.arguments)


def with_advice(result: Result, advice: str) -> Result:
    """The error with a sentence added. Whatever else it holds stays."""
    if advice in result.message:
        return result
    body = Call("", result.content)
    fields = body.args
    if not fields:
        return Result(f"{result.content} {advice}".strip(), is_error=True)
    key = "error" if isinstance(fields.get("error"), str) else "advice"
    text = f"{fields.get(key, '')} {advice}".strip()
    return Result(body.with_args(fields | {key: text}).arguments, is_error=True)


def check_first(tools: Toolbox, call: Call) -> str:
    """What to tell a model about a write whose outcome is unknown."""
    reads = [tool.name for tool in tools if tool.effect == "read"]
    using = f", using {' or '.join(reads)}" if 0 < len(reads) <= 5 else ""
    return f"It may have gone through. Check whether it did{using}, and call {call.name} again only if not."
