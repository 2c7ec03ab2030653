"""Recognises log formats that the audit can't read, so that it names them and doesn't report zero calls."""

import re
from typing import Any

from abrun.core.episode import Episode
from abrun.traces.readers.logged import LoggedEpisode
from abrun.wires.history import History, ToolResult

UNREAD = "format that audit doesn't read: "
BY_SUFFIX = {".eval": "Inspect's log", ".parquet": "Parquet", ".har": "an HTTP archive"}
BY_SUFFIX |= dict.fromkeys((".db", ".sqlite", ".vscdb"), "a SQLite database")
BY_SUFFIX |= dict.fromkeys((".zst", ".bz2", ".xz", ".zip", ".tar", ".tgz"), "an archive; unpack it first")
# Each format, by the keys that its records have, with spaces between them.
_TRACERS = dict.fromkeys(
    ("traceId startTime type", "trace_id start_time type", "bookmarked public", "htmlPath"),
    "Langfuse's exports",
)
_TRACER_KEY_SETS = [(frozenset(keys.split()), name) for keys, name in _TRACERS.items()]
_BY_KEYS = {
    **_TRACERS,
    "toolUse": "Bedrock Converse",
    "toolResult": "Bedrock Converse",
    "toolConfig messages": "Bedrock Converse",
    "thought action agent": "SWE-agent with calls written as text",
    "part_kind": "Pydantic AI's messages",
    "lc kwargs": "LangChain's messages",
    "additional_kwargs": "LangChain's messages",
    "run_type inputs": "LangSmith's runs",
    "eval plan": "Inspect's log",
    "resourceSpans": "OpenTelemetry spans",
    "span_id attributes": "OpenTelemetry spans",
    "context attributes name": "OpenTelemetry spans",
    "from value": "ShareGPT",
    "action args source": "OpenHands' events",
    "kind source timestamp": "OpenHands' events",
    "toolInvocations": "Vercel AI SDK messages",
    "toolCallId toolName": "Vercel AI SDK messages",
    "sessionID messageID": "OpenCode's sessions",
    "ts say": "Cline's messages",
    "mapping current_node": "ChatGPT's export",
    "step_number timing": "smolagents' steps",
    "choices object": "chat completions without their requests",
    "model_fingerprint model_id": "Grok CLI's sessions",
    "role message": "Cursor's transcripts",
}
_KEY_SETS = [(frozenset(keys.split()), name) for keys, name in _BY_KEYS.items()]
_BY_TYPE = {
    "thread.started": "the events of `codex exec --json`; use the session in ~/.codex/sessions",
    "session.start": "Copilot CLI's events",
    "init": "the Gemini CLI's stream; use the session in ~/.gemini/tmp",
    "toolCall": "pi's sessions",
    "toolRequest": "Goose's sessions",
    "ToolCallRequestEvent": "AutoGen's messages",
}
_CALL_WORD = re.compile(r"(?i)(tool|function)[-_ ]?(call|use|invocation|request|result|response)s?|tool-.*")
_CALL_IN_TEXT = re.compile(
    r"<(?:tool_call|tool_use|function_?calls?|execute_\w+|use_mcp_tool|read_file|write_to_file)>"
    r"|<function[= ]|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool.call|```(?:tool_code|mswea_)"
    r"|^Action Input:|^Action:\s*[{`]|^Calling tools:|\A\s*\[?\{\s*\"(?:name|tool)\":.*\"(?:arg|param)"
    r"|\A(?:THOUGHT|Thought):(?s:.*?)(?:```(?:bash|py)|<code>)"
    r"|^Action ?\d*: *\w+[\[(]|^Act: \w+$|^<{7} SEARCH$|\"action_input\":| to=functions\.|tool▁call",
    re.MULTILINE,
)
_RESULT_IN_TEXT = re.compile(
    r"(?i)\s*(?:observation\b|execution result|<returncode>|<tool_(?:response|result)|exitcode: "
    r"|(?:new|current) terminal|(?:tool|function) (?:result|output|response)|\[\w+[^\]\n]*\] result:"
    r"|api output:|action result:|command \S+ returned|<information>|\{\s*\"returncode\"|output:\n```)"
)
# Any call that is written as text has one of these, and plain talk seldom does.
_NOT_PROSE = re.compile(r"[{\[<=`]|\w\(|^\w+ ?\d*:", re.MULTILINE)
_MAX_OBJECTS = 20_000


class ForeignFormat(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(UNREAD + name)


def name_of(record: Any) -> str | None:
    """The name of the unsupported format that `record` seems to be in."""
    for found in _objects(record):
        if name := _BY_TYPE.get(str(found.get("type"))):
            return name
        if name := next((name for keys, name in _KEY_SETS if keys <= found.keys()), None):
            return name
    return None


def tracer_of(record: dict[str, Any]) -> str | None:
    """The tracing tool that wrote `record`. Its records wrap messages, so they could pass for a log of them."""
    return next((name for keys, name in _TRACER_KEY_SETS if keys <= record.keys()), None)


def refuse_unread_calls(episode: Episode, history: History, items: Any, *, in_text: bool = True) -> None:
    """Raise ForeignFormat if an episode shows signs of calls where the codec found none."""
    # A logged reply may have been parsed into calls, though the history keeps them as text.
    if any(turn.steps for turn in episode.turns[:-1]):
        return
    last_calls = any(episode.steps)
    if in_text and any(
        (not turn.steps and _CALL_IN_TEXT.search(turn.text[-20_000:]))
        or _RESULT_IN_TEXT.match(turn.user or "")
        for turn in episode.turns
    ):
        raise ForeignFormat(name_of(items) or "calls written as text")
    if last_calls or not (in_text or episode.turns):
        return
    if any(map(_holds_call, _objects(items))) or any(type(entry) is ToolResult for entry in history.entries):
        raise ForeignFormat(name_of(items) or "calls in an unknown form, or results without their calls")


def may_hide_calls(logged: LoggedEpisode, record: Any) -> bool:
    """Whether an episode in which no call was found may still hold some, written in the agent's own way."""
    if logged.tools or logged.format == "tau2":
        return False
    texts = (turn.text for turn in logged.episode.turns)
    return any(map(_NOT_PROSE.search, texts)) or any(map(_holds_call, _objects(record)))


def _holds_call(found: dict[str, Any]) -> bool:
    words = [key for key, value in found.items() if value and type(value) in (dict, list)]
    words += [found[key] for key in ("type", "role") if type(found.get(key)) is str]
    return bool(found.get("action") and "role" in found) or any(map(_CALL_WORD.fullmatch, words))


def _objects(value: Any) -> list[dict[str, Any]]:
    """The JSON objects in `value`, outermost first."""
    queue = [value]
    for each in queue:
        if len(queue) < _MAX_OBJECTS and type(each) in (dict, list):
            inner = each.values() if type(each) is dict else each
            queue += [one for one in inner if type(one) in (dict, list)]
    return [each for each in queue[:_MAX_OBJECTS] if type(each) is dict]
