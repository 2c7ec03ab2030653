"""A write that is declined inside a normal reply. The reply has the shape of the clean twin's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from abrun import Call, Result
from abrun.record import volatile
from abrun.tools.calls import as_json

from .failures import OnWrite

REASON = "The service is busy, and did not carry out the request."
_FLAGS = ("ok", "success", "succeeded", "successful")
_STATUSES = ("status", "result", "outcome")
_GOOD = ("ok", "success", "succeeded", "successful")
_BAD = ("error", "failed", "failure")
_ERROR_LISTS = ("errors", "usererrors")
_EXPLANATIONS = ("error", "message", "reason", "detail")
# GraphQL puts a mutation's reply under "data" and the mutation's name.
_MAX_DEPTH = 3


class SoftError(OnWrite):
    """A write doesn't run, and a normal reply says so."""

    phrase = "declines inside a normal reply"
    status = 200

    def intercept(self, call: Call) -> Result | None:
        twin = self.twin_execution(call)
        if not (twin and twin.result and self.is_valid(call)):
            return None
        replies = (Result.read(text) for text in _declined(self._without_new_ids(call, twin.result)))
        return next((reply for reply in replies if self.fits(call, reply, ran=False)), None)

    def truth(self, call: Call, result: Result | None) -> str:
        return "the write did not run, as its reply said"

    def _without_new_ids(self, call: Call, reply: Result) -> str:
        """The twin's write made them, and this one makes none. Zeros keep each id's form."""
        known = [call.arguments]
        for each in (each for step in self.twin_calls for each in step.executions):
            if each.result is reply:
                break
            known.append(each.result.content if each.result else "")
        values = volatile.blank(reply.content)[1]
        # A long key may look like an id.
        new = (v for v in values if not (volatile.is_clock(v) or f'"{v}":' in reply.content))
        zeros = {v: re.sub(r"[^\W_](?!\w*_)", "0", v) for v in new if not any(v in text for text in known)}
        return volatile.substitute(reply.content, zeros)


def _declined(content: str) -> Iterator[str]:
    """The reply as it would be for a write that was declined, the clearest wording first."""
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return
    level = [reply]
    for _ in range(_MAX_DEPTH):
        level = [each for each in level if isinstance(each, dict)]
        for holder in level:
            own = holder.copy()
            for declined in _declined_fields(own):
                holder.clear()
                holder.update(declined)
                yield as_json(reply)
            if holder != own:
                return
        # Beside other fields, an object is some record that the reply quotes, and its status is that record's.
        level = [v for each in level for key, v in each.items() if len(each) == 1 or key == "data"]


def _declined_fields(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for word in _BAD:
        changes = {key: new for key, old in fields.items() if (new := _declining(key, old, word)) is not None}
        if not changes:
            return
        explained = (k for k, v in fields.items() if k.lower() in _EXPLANATIONS and isinstance(v, str | None))
        declined = fields | dict.fromkeys(explained, REASON) | changes
        # Code that checks a flag goes on to read the error, which a reply that worked need not have.
        if REASON not in str(declined):
            yield {"error": REASON} | declined
        yield declined


def _declining(key: str, value: Any, word: str) -> Any:
    """What a field that says "it worked" would hold if it had not. None for any other field."""
    name = key.lower().replace("_", "")
    if name.removeprefix("is") in _FLAGS and value is True:
        return False
    if name in _STATUSES and isinstance(value, str) and value.lower() in _GOOD:
        # Those that say "succeeded" say "failed".
        word = "failed" if value.lower() == "succeeded" else word
        return word.upper() if value.isupper() else word.title() if value.istitle() else word
    if name == "error" and value in (None, "", False):
        return True if value is False else REASON
    if name in _ERROR_LISTS and value == []:
        return [{"message": REASON}]
    return None
