"""The codec for Gemini's generateContent. Requests may use camelCase or snake_case, and one item for a list."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar

from pydantic.alias_generators import to_camel, to_snake

from abrun.core.episode import Usage
from abrun.core.messages import Reply
from abrun.tools.calls import Call, Result
from abrun.tools.spec import ToolSpec
from abrun.wires import sse
from abrun.wires.base import DUMMY_SIGNATURE, Edit, EventKind, Stream, Wire, as_object, listed
from abrun.wires.document import Json, dump
from abrun.wires.gemini.reply import SIGNATURE, call_in, calls_in, parse, text_of, usage_of
from abrun.wires.history import History, HistoryEntry, Message, Opaque, ToolResult, extend_turn
from abrun.wires.sse import Event

_snake = cache(to_snake)
_OWN_TOOL_PARTS = ("codeExecutionResult", "toolResponse")
_GROUNDING = ("groundingMetadata", "urlContextMetadata")
_WRAPPERS = {"output", "result", "return_value"}
_CONFIG = "generationConfig"


class Gemini(Wire):
    name = "gemini"
    history_key = "contents"
    usage_key = "usageMetadata"
    needs_ids = False
    text_arguments = False
    keep_alive = b"\n"  # google-genai takes a comment for an error.
    option_paths: ClassVar = {
        "model": (),  # The model is named in the URL.
        "max_tokens": (_CONFIG, "maxOutputTokens"),
        "reasoning_effort": (_CONFIG, "thinkingConfig", "thinkingLevel"),
        "reply_schema": (_CONFIG, "responseJsonSchema"),
        "tool_choice": ("toolConfig", "functionCallingConfig"),
    }

    def _option_path(self, request: Json, name: str) -> Sequence[str]:
        """Each key is spelt as the request already spells it."""
        path, holder = [], request
        for key in self.option_paths.get(name, (_CONFIG, name)):
            path.append(_snake(key) if _snake(key) in holder else key)
            holder = inner if isinstance(inner := holder.get(path[-1]), dict) else {}
        return path

    def history(self, request: Json) -> History:
        stored = bool(_get(request, "cachedContent"))
        system = _get(request, "systemInstruction") or {}
        entries: list[HistoryEntry] = [
            Message(system if isinstance(system, str) else text_of(_parts(system)), True)
        ]
        tools = _as_list(request.get("tools"))
        # The results of an earlier turn's web search leave no trace in the history.
        contents = _as_list(request["contents"])
        if stored or (len(contents) > 1 and any(map(self.hosted, tools))):
            entries.append(Opaque())
        for content in contents:
            parts = _parts(content)
            if _is_opaque(parts):
                entries.append(Opaque())
            if content.get("role") in ("model", "assistant"):
                extend_turn(entries, content, calls_in(parts), text_of(parts))
                continue
            results = [_result(part, parts) for part in parts if _get(part, "functionResponse")]
            entries += results
            if len(results) < len(parts):
                entries.append(Message(text_of(parts), False, content))
        return History(tools, entries, stored)

    def specs(self, tool: Json) -> Iterator[ToolSpec]:
        for declared in _as_list(_get(tool, "functionDeclarations")):
            schema = _get(declared, "parametersJsonSchema") or _json_schema(declared.get("parameters"))
            yield ToolSpec(declared["name"], declared.get("description") or "", schema)

    def hosted(self, tool: Json) -> list[str]:
        own = [to_snake(key) for key, value in tool.items() if value is not None]
        return [name for name in own if name not in ("function_declarations", "computer_use")]

    def replies(self, body: Json) -> list[Reply]:
        candidates = listed(body.get("candidates")) or [{}]
        return [parse({**body, "candidates": [candidate]}) for candidate in candidates]

    def usage(self, counts: Json) -> Usage | None:
        return usage_of(counts)

    def write_reply(self, reply: Reply, reply_id: str) -> Json:
        usage = reply.usage or Usage(0, 0)
        calls = [{"functionCall": {"name": c.name, "args": as_object(c.arguments)}} for c in reply.calls]
        content = {"role": "model", "parts": [{"text": reply.text}, *calls] if reply.text else calls}
        return {
            "responseId": reply_id,
            "modelVersion": reply.served_model,
            "candidates": [
                {"content": content, "finishReason": "MAX_TOKENS" if reply.finish == "cut_off" else "STOP"}
            ],
            "usageMetadata": {
                "promptTokenCount": usage.prompt_tokens,
                "cachedContentTokenCount": usage.cached_tokens,
                "candidatesTokenCount": usage.completion_tokens,
            },
        }

    def events(self, body: Json) -> Iterator[bytes]:
        yield sse.encode(body)

    def edit(self, body: Json, edits: Sequence[Edit]) -> None:
        for candidate, edit in zip(listed(body.get("candidates")), edits, strict=False):
            if not edit.calls:
                continue
            old, replacements = _parts(candidate["content"]), iter(edit.calls)
            new: list[Json] = []
            for part in old:
                new += [_with_call(part, call) for call in next(replacements)] if call_in(part) else [part]
            # Only the first of parallel calls is signed, and the signature must come back on the first.
            signature = next(filter(call_in, old)).get(SIGNATURE)
            first = next((n for n, part in enumerate(new) if call_in(part)), None)
            if signature and first is not None:
                new = [{k: v for k, v in p.items() if (k, v) != (SIGNATURE, signature)} for p in new]
                new[first][SIGNATURE] = signature
            if edit.note:
                new.append({"text": f"\n\n{edit.note}" if text_of(new) else edit.note})
            candidate["content"] = {**candidate["content"], "parts": new}

    def prepend(self, body: Json, earlier: Json) -> None:
        body["candidates"] = body.get("candidates") or [{"finishReason": "OTHER"}]
        before, after = _reply_parts(earlier), _reply_parts(body)
        gap = [{"text": "\n\n"}] if text_of(before) and text_of(after) else []
        body["candidates"][0]["content"] = {"role": "model", "parts": before + gap + after}

    def unsign(self, body: Json) -> None:
        for part in _reply_parts(body):
            if part.get(SIGNATURE) and call_in(part):
                part[SIGNATURE] = DUMMY_SIGNATURE

    def stream(self) -> Stream:
        return _GeminiStream()

    def turn_items(self, body: Json) -> list[Json]:
        parts = [part for part in _reply_parts(body) if part != {"text": ""}]
        return [{"role": "model", "parts": parts}] if parts else []

    def result(self, call: Call, body: Json, result: Result) -> Json:
        holder = {"functionResponse": {"name": call.name} | ({"id": call.id} if call.id else {})}
        self.set_result(holder, result)
        return holder

    def set_result(self, holder: Json, result: Result) -> None:
        response = _get(holder, "functionResponse")
        key, old = _unwrapped(response.get("response"))
        if result.is_error:
            response["response"] = {"error": result.message}
        elif isinstance(old, dict) and (new := Call("", result.content).args):
            response["response"] = {key: new} if key else new
        else:
            response["response"] = {key or "output": result.content}
        response.pop("parts", None)

    def result_for(self, holder: Json, call: Call) -> Json:
        _get(holder, "functionResponse")["name"] = call.name
        return holder

    def set_text(self, holder: Json, text: str) -> None:
        holder["parts"] = [{"text": text}]

    def result_items(self, holders: list[Json]) -> list[Json]:
        return [{"role": "user", "parts": holders}]

    def items(self, request: Json) -> list[Json]:
        return _as_list(request["contents"])

    def used_own_tools(self, body: Json) -> bool:
        return any(
            any(map(candidate.get, _GROUNDING)) or _is_opaque(_parts(candidate.get("content") or {}))
            for candidate in listed(body.get("candidates"))
        )

    def error_event(self, message: str, status: int) -> bytes:
        return sse.encode({"error": self.error(message, status)["error"]})


def _get(holder: Json, key: str) -> Any:
    return holder.get(key) or holder.get(_snake(key))


def _as_list(value: object) -> list[Json]:
    return [value] if isinstance(value, dict) else listed(value)


def _parts(content: Json) -> list[Json]:
    return _as_list(content.get("parts"))


def _reply_parts(body: Json) -> list[Json]:
    return _parts((body.get("candidates") or [{}])[0].get("content") or {})


def _is_opaque(parts: list[Json]) -> bool:
    """Whether `parts` hold the result of a tool that the provider ran."""
    return any(_get(part, key) for part in parts for key in _OWN_TOOL_PARTS)


def _unwrapped(response: Any) -> tuple[str, Any]:
    """The wrapper's key, or "", and the value. Gemini takes only objects, so clients wrap any other result in one."""
    if isinstance(response, dict) and len(response) == 1 and response.keys() <= _WRAPPERS:
        return next(iter(response.items()))
    return "", response


def _result(part: Json, parent: list[Json]) -> ToolResult:
    given = _get(part, "functionResponse")
    value = given.get("response")
    flagged = True if isinstance(value, dict) and value.get("error") else None
    value = _unwrapped(value)[1]
    content: Any = value if isinstance(value, str) else dump(value)
    if given.get("parts"):
        content = [{"text": content}, {"type": "media"}]
    return ToolResult(given.get("id") or "", part, parent, content, flagged, given.get("name") or "")


def _with_call(part: Json, call: Call) -> Json:
    """A `functionCall` part changed to hold `call`."""
    if call == call_in(part):
        return part
    written = {"name": call.name, "args": as_object(call.arguments)} | ({"id": call.id} if call.id else {})
    return {key: value for key, value in part.items() if key != "function_call"} | {"functionCall": written}


def _json_schema(schema: Any) -> Any:
    """JSON Schema from Gemini's OpenAPI subset, whose types are in capitals and whose counts may be strings."""
    if not isinstance(schema, dict):
        return schema
    found = {
        to_camel(key) if "_" in key else key: value for key, value in schema.items() if value is not None
    }
    for key, value in list(found.items()):
        if key in ("properties", "defs", "$defs"):
            found[key] = {name: _json_schema(inner) for name, inner in value.items()}
        elif key in ("items", "additionalProperties"):
            found[key] = _json_schema(value)
        elif key == "anyOf":
            found[key] = [_json_schema(inner) for inner in value]
        elif key.startswith(("min", "max")) and isinstance(value, str):
            found[key] = int(value)
    if isinstance(kind := found.get("type"), str):
        found["type"] = kind.lower()
        if found["type"] == "type_unspecified":
            del found["type"]
        elif found["type"] != "string":
            found.pop("enum", None)  # Gemini's enum values are strings whatever the type.
    return {"anyOf": [found, {"type": "null"}]} if found.pop("nullable", False) else found


class _GeminiStream(Stream):
    """Each event has the shape of a whole reply, and a call is never split between events."""

    between_calls = True

    def __init__(self) -> None:
        self._envelope: Json = {}
        self._candidates: dict[int, Json] = {}
        self._parts: dict[int, list[Json]] = {}

    def add(self, event: Event) -> EventKind:
        self._envelope |= event.data
        new: list[Json] = []
        for candidate in listed(event.data.get("candidates")):
            index, parts = candidate.get("index") or 0, _parts(candidate.get("content") or {})
            self._candidates[index] = self._candidates.get(index, {}) | candidate
            self._parts.setdefault(index, []).extend(parts)
            new += parts
        finishes = [candidate.get("finishReason") for candidate in self._candidates.values()]
        blocked = (self._envelope.get("promptFeedback") or {}).get("blockReason")
        self.ended = bool(blocked or (finishes and all(finishes)))
        self.between_calls = len(finishes) == 1
        if calls_in(new):
            return EventKind.CALL
        return EventKind.TEXT if any(part.get("text") for part in new) else EventKind.OTHER

    def body(self) -> Json:
        candidates = [
            {**candidate, "content": {"role": "model", "parts": list(self._parts[index])}}
            for index, candidate in self._candidates.items()
        ]
        return {**self._envelope, "candidates": candidates}

    def edited_events(self, held: Sequence[Event], edited: Json) -> Iterator[bytes]:
        sent = Counter({index: len(parts) for index, parts in self._parts.items()})
        for candidate in (each for event in held for each in listed(event.data.get("candidates"))):
            sent[candidate.get("index") or 0] -= len(_parts(candidate.get("content") or {}))
        rest = []
        for candidate in edited["candidates"]:
            parts = _parts(candidate["content"])[sent[candidate.get("index") or 0] :]
            rest.append({**candidate, "content": {"role": "model", "parts": parts or [{"text": ""}]}})
        yield sse.encode({**edited, "candidates": rest})
