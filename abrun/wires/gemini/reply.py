"""Reading the body of a Gemini reply."""

import json

from abrun.core.episode import Finish, Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call
from abrun.wires.base import make_call
from abrun.wires.document import Json

SIGNATURE = "thoughtSignature"
_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "cut_off",
    "CONTINUATION": "cut_off",
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "SAFETY": "blocked",
    "RECITATION": "blocked",
    "LANGUAGE": "blocked",
    "BLOCKLIST": "blocked",
    "PROHIBITED_CONTENT": "blocked",
    "SPII": "blocked",
}


def is_signed(parts: list[Json]) -> bool:
    return any(part.get(SIGNATURE) for part in parts)


def text_of(parts: list[Json]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def call_in(part: Json) -> Call | None:
    call = part.get("functionCall", part.get("function_call"))
    if call is None:
        return None
    if call.get("partialArgs") or call.get("willContinue"):
        raise ValueError("a call's arguments come in pieces")
    arguments = json.dumps(call.get("args") or {}, ensure_ascii=False)
    return make_call(call.get("name") or "", arguments, call.get("id"))


def calls_in(parts: list[Json]) -> list[Call]:
    return [call for call in map(call_in, parts) if call]


def parse(body: Json) -> Reply:
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    candidate = {} if blocked else body["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text, calls = text_of(parts), calls_in(parts)
    # An unknown reason still means that the model did not finish normally.
    finish = _FINISHES.get(candidate.get("finishReason") or "STOP", "cut_off" if parts else "empty")
    if blocked:
        finish = "blocked"
    elif finish == "stop" and not (calls or text.strip()):
        finish = "empty"
    usage = usage_of(body.get("usageMetadata") or {})
    return Reply(text, calls, finish, usage, body.get("modelVersion") or "", is_signed(parts), parts)


def usage_of(counts: Json) -> Usage | None:
    if not counts.get("promptTokenCount"):
        return None
    # What the provider's own tools return is billed as input, beside the prompt.
    prompt = counts["promptTokenCount"] + (counts.get("toolUsePromptTokenCount") or 0)
    written = (counts.get("candidatesTokenCount") or 0) + (counts.get("thoughtsTokenCount") or 0)
    written = max(written, (counts.get("totalTokenCount") or 0) - prompt)
    return Usage(prompt, written, counts.get("cachedContentTokenCount") or 0)
