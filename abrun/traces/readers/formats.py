"""Detects the format of each record in a log, and reads those that hold a whole conversation."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from abrun.traces.readers.claude_code import is_claude_code, read_claude_code
from abrun.traces.readers.codex import is_codex, read_codex
from abrun.traces.readers.foreign import BY_SUFFIX, UNREAD, ForeignFormat, may_hide_calls, name_of, tracer_of
from abrun.traces.readers.gemini_cli import is_gemini_cli, read_gemini_cli
from abrun.traces.readers.logged import (
    COPIED,
    MALFORMED,
    NO_CALL_FOUND,
    LoggedEpisode,
    Note,
    SeenTurns,
    Skips,
    malformed,
)
from abrun.traces.readers.records import LineRange, parse, read_records, suffix_of
from abrun.traces.readers.requests import RequestMerger
from abrun.traces.readers.transcript import (
    FORMATS,
    ROLES,
    EpisodeBuilder,
    Session,
    as_text,
    is_responses_item,
    wire_of,
)
from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire
from abrun.wires.document import Json

_SESSIONS = ((is_codex, read_codex), (is_gemini_cli, read_gemini_cli), (is_claude_code, read_claude_code))
_ITEM_KEYS = ("messages", "traj", "history", "conversation", "conversations", "contents", "input", "items")
_REQUEST_KEYS = frozenset(("model", "response", "contents", "input"))
_WRAPPER_KEYS = ("request", "body", "params", "responses_create_params")
_UNKNOWN = "record in no known format"


class LogFile:
    """The episodes of one file. Whatever is not part of one goes to `skips`."""

    def __init__(self, span: LineRange, skips: Skips, seen: SeenTurns, requests: RequestMerger) -> None:
        self._span, self._path, self._seen, self._requests = span, span.path, seen, requests
        self._all_skips, self._skips = skips, Skips()
        self._position, self._foreign = "", ""
        self._recognised = self._found = self._has_call = self._may_hide = False
        self._line_session: Session | None = None

    def read(self) -> Iterator[LoggedEpisode]:
        if name := BY_SUFFIX.get(suffix_of(self._path)):
            return self._all_skips.add_file(UNREAD + name, self._path)
        for logged in self._episodes():
            self._found = True
            if self._line_session:
                self._look_for_calls(logged, None)
            yield logged
        reasons = [reason for reason in self._skips.counts if reason != COPIED]
        if self._found and not self._has_call and (self._may_hide or (self._line_session and reasons)):
            self._skips.add(NO_CALL_FOUND, self._path)
        if self._found or not reasons:
            if not (self._found or self._skips.counts):
                self._skips.add("transcript with no model turn", self._path)
        elif not self._recognised and self._position:  # An unrelated file is named once, not for each record.
            self._skips = Skips()
            self._skips.add_file(self._foreign or "file in no known log format", self._path)
        else:
            self._skips.files[str(self._path)] = min(reasons, key=lambda why: not why.startswith(UNREAD))
        self._all_skips.merge(self._skips)

    def _episodes(self) -> Iterator[LoggedEpisode]:
        records = read_records(self._span, self._skips)
        for line, record in records:
            first = record[0] if type(record) is list and record else record
            if not self._recognised and type(first) is dict and not tracer_of(first):
                for is_format, read in _SESSIONS:
                    if is_format(first) and (first is record or read is not read_gemini_cli):
                        self._recognised = True
                        lines = [(line, record)] if first is record else enumerate(record, 1)
                        yield from read(chain(lines, records), self._path, self._skips, self._seen)
                        return
            yield from self._record(record, f"line {line}" if line else "")
        if self._line_session:
            yield from self._line_session.finish()

    def _record(self, record: Any, position: str) -> Iterator[LoggedEpisode]:
        self._position = position or "whole file"
        try:
            if type(record) is dict:
                yield from self._object(record, position)
            elif _is_items(record):
                yield from self._conversation({}, record, "messages")
            elif type(record) is list and record and type(record[0]) in (dict, list):
                for number, entry in enumerate(record, 1):
                    yield from self._record(entry, _within(position, f"entry {number}"))
            else:
                self._note(_UNKNOWN)
        except (ForeignFormat, *MALFORMED) as error:
            self._skip_record(error, record)

    def _object(self, record: Json, position: str) -> Iterator[LoggedEpisode]:
        if tracer := tracer_of(record):
            raise ForeignFormat(tracer)
        if _is_tau2(record):
            return (yield from self._tau2(record, position))
        if _is_atif(record):
            yield self._episode(CHAT, _atif_request(record, self._note), "atif")
            for number, inner in enumerate(record.get("subagent_trajectories") or (), 1):
                yield from self._record(inner, _within(position, f"subagent {number}"))
            return
        for key in _ITEM_KEYS:
            if key in record and (_is_items(record[key]) or (key == "traj" and record[key] == [])):
                return (yield from self._conversation(record, record[key], key))
        if _is_item(record):
            yield from self._single_message(record)
        elif wrapped := next((record[k] for k in _WRAPPER_KEYS if type(record.get(k)) is dict), None):
            yield from self._object({"response": record.get("response")} | wrapped, position)
        elif _is_items(_response(record).get("output")):
            yield from self._conversation(record, RESPONSES.items(record), "input")
        else:
            if not self._foreign and not self._recognised and (name := name_of(record)):
                self._foreign = UNREAD + name
            self._note(
                f"unknown record type {as_text(record['type'])[:40]!r}" if "type" in record else _UNKNOWN
            )

    def _tau2(self, record: Json, position: str) -> Iterator[LoggedEpisode]:
        self._recognised = True
        info, simulations = record.get("info") or {}, record.get("simulations", [record])
        if not simulations:
            self._note("results with no simulation")
        for number, simulation in enumerate(simulations, 1):
            self._position = _within(position, f"simulation {number}")
            try:
                logged = self._episode(CHAT, _tau2_request(simulation, info, self._note), "tau2")
                logged.domain = as_text((info.get("environment_info") or {}).get("domain_name"))
                yield logged
            except (ForeignFormat, *MALFORMED) as error:
                self._skip_record(error, simulation)

    def _conversation(self, record: Json, items: list[Json], key: str) -> Iterator[LoggedEpisode]:
        response = _response(record)
        reply = _reply(response)
        if type(record.get("response")) is str and record["response"].startswith(("data:", "event:")):
            self._note(UNREAD + "a reply logged as a raw stream")
        # In some logs the output is the whole episode.
        if len(reply) > len(items) and reply[: len(items)] == items:
            items = reply
        elif items[-len(reply) :] != reply:
            items = items + reply
        claude = "system" in record or str(record.get("model")).startswith("claude")
        wire = wire_of(items, RESPONSES if key == "input" else ANTHROPIC if claude else CHAT)
        request = {**record, wire.history_key: items, "background": None}
        if wire is RESPONSES:
            previous = record.get("previous_response_id")
            request["input"] = self._requests.continued(previous, items, response.get("id"))
        # Logged as the SDK's arguments, not as the request's body.
        elif wire is GEMINI and type(record.get("config")) is dict:
            request |= record["config"]
        if type(record.get("tools")) is str:  # Data sets often store the tools as a JSON string.
            request["tools"] = parse(record["tools"].encode() or b"[]")
        elif not record.get("tools") and response.get("tools"):
            request["tools"] = response["tools"]
        logged = self._episode(wire, request, "tau-bench" if key == "traj" else FORMATS[wire])
        if (
            reply
            and logged.episode.turns
            and (counts := response.get("usage") or response.get("usageMetadata"))
        ):
            last = logged.episode.turns[-1]
            last.usage = EpisodeBuilder(self._note).usage(CHAT if "choices" in response else wire, counts)
            last.served_model = as_text(response.get("model") or response.get("modelVersion"))
        self._found = True
        if _REQUEST_KEYS.isdisjoint(record):
            yield from self._requests.add_transcript(logged, items)
        else:
            yield from self._requests.add(logged)

    def _episode(self, wire: Wire, request: Json, name: str) -> LoggedEpisode:
        self._recognised = True
        transcript = EpisodeBuilder(self._note)
        history = transcript.read(wire, request)
        place = self._path, self._position
        logged = LoggedEpisode(transcript.episode, name, *place, history.tools, wire, history.stored_tools)
        self._look_for_calls(logged, request)
        return logged

    def _look_for_calls(self, logged: LoggedEpisode, record: Any) -> None:
        self._has_call = self._has_call or any(logged.episode.steps)
        if not (self._has_call or self._may_hide):
            self._may_hide = may_hide_calls(logged, record)

    def _single_message(self, item: Json) -> Iterator[LoggedEpisode]:
        """Read a file with one message a line. A system message after a turn starts the next episode."""
        self._recognised, session = True, self._line_session
        role, last = item.get("role"), session.items[-1] if session and session.items else {}
        opens = role == "system" and last.get("role") != "system"
        if (
            session
            and opens
            and any(each.get("role") not in ("system", "developer", "user") for each in session.items)
        ):
            yield from session.finish()
            session = None
        if session is None:
            session = self._line_session = Session(self._path, self._skips)
            session.position = self._position
        answered = last.get("role") in ("user", "tool") or "output" in last
        if answered and role not in ("user", "tool") and "output" not in item and (part := session.settled()):
            yield part
        session.items.append(item)

    def _skip_record(self, error: Exception, record: Any) -> None:
        self._recognised = True
        if isinstance(error, ForeignFormat):
            self._note(str(error))
        else:
            self._note(UNREAD + name if (name := name_of(record)) else malformed(error))

    def _note(self, reason: str) -> None:
        self._skips.add(reason, self._path, self._position)


def stands_alone(record: Any) -> bool:
    """Whether a line is a whole episode, whatever came before it."""
    if type(record) is not dict:
        return _is_items(record)
    return _REQUEST_KEYS.isdisjoint(record) and any(_is_items(record.get(key)) for key in _ITEM_KEYS)


def _within(outer: str, inner: str) -> str:
    return inner if outer in ("", "line 1") else f"{outer}, {inner}"


def _is_items(value: Any) -> bool:
    return type(value) is list and any(map(_is_item, value[:3]))


def _is_item(value: Any) -> bool:
    if type(value) is not dict:
        return False
    if str(value.get("role")).strip().lower() in ROLES:
        return "content" in value or "tool_calls" in value or "function_call" in value or "parts" in value
    return is_responses_item(value)


def _response(record: Json) -> Json:
    """The response that was logged with a request, or the record itself if it is a response."""
    response = record.get("response")
    if type(response) is not dict:
        return record if "output" in record else {}
    return response["body"] if type(response.get("body")) is dict else response


def _reply(response: Json) -> list[Json]:
    if response.get("choices"):
        return [{"role": "assistant", **response["choices"][0]["message"]}]
    if response.get("candidates"):
        return GEMINI.turn_items(response)
    if _is_items(response.get("output")):
        return list(response["output"])
    if _is_item(response.get("output")):
        return [response["output"]]
    return [response] if _is_item(response) else []


def _is_tau2(record: Json) -> bool:
    return "simulations" in record or ("termination_reason" in record and "task_id" in record)


def _tau2_request(simulation: Json, info: Json, note: Note) -> Json:
    """A tau2 simulation as a chat request, without its scripted greeting and the calls that its user made."""
    model = (info.get("agent_info") or {}).get("llm")
    messages = [{"role": "system", "content": simulation.get("policy")}]
    if not simulation.get("messages"):
        note("simulation with no messages")
    for position, message in enumerate(simulation.get("messages") or ()):
        role, calls = message["role"].strip().lower(), message.get("tool_calls") or ()
        if role == "tool":
            messages += [
                {
                    **result,
                    "role": "tool",
                    "tool_call_id": result.get("id"),
                    "error": bool(result.get("error")),
                }
                for result in message.get("tool_messages") or (message,)
                if result.get("requestor") != "user"
            ]
        elif role != "assistant":
            messages.append({"role": role, "content": message.get("content")})
            for _ in calls:
                note("call made by the user, not the agent")
        elif position or calls or message.get("usage"):
            usage = (message.get("raw_data") or {}).get("usage") or message.get("usage")
            messages.append(message | {"usage": usage, "model": model, "raw_data": None})
    definitions = (info.get("environment_info") or {}).get("tool_defs") or {}
    tools = [{"name": name, "parameters": tool.get("params")} for name, tool in definitions.items()]
    return {"messages": messages, "tools": tools}


def _is_atif(record: Json) -> bool:
    return str(record.get("schema_version")).upper().startswith("ATIF") and "steps" in record


def _atif_request(trajectory: Json, note: Note) -> Json:
    """A trajectory in Harbor's Agent Trajectory Interchange Format (ATIF) as a chat request."""
    agent = trajectory.get("agent") or {}
    messages: list[Json] = []
    for step in trajectory["steps"]:
        if step.get("is_copied_context"):
            note(COPIED)
        elif step["source"] == "agent":
            messages += _atif_turn(step, agent.get("model_name"))
        else:
            # Some writers give a result to the step after its call.
            answers = [result for result in _atif_results(step) if result["tool_call_id"]]
            messages += answers or [{"role": step["source"], "content": step.get("message")}]
    return {"messages": messages, "tools": agent.get("tool_definitions")}


def _atif_turn(step: Json, model: object) -> list[Json]:
    metrics = step.get("metrics") or {}
    details = {
        "cached_tokens": metrics.get("cached_tokens"),
        "cache_write_tokens": (metrics.get("extra") or {}).get("cache_creation_input_tokens"),
    }
    calls = [
        {"id": call.get("tool_call_id"), "name": call["function_name"], "arguments": call.get("arguments")}
        for call in step.get("tool_calls") or ()
    ]
    turn = {
        "role": "assistant",
        "id": step.get("step_id"),
        "content": step.get("message"),
        "tool_calls": calls,
    }
    turn |= {"usage": metrics | {"prompt_tokens_details": details}, "cost": metrics.get("cost_usd")}
    return [turn | {"model": step.get("model_name") or model}, *_atif_results(step)]


def _atif_results(step: Json) -> Iterator[Json]:
    """A step's results. ATIF has no error flag, but its converters keep the agent's own under `extra`."""
    results = (step.get("observation") or {}).get("results") or ()
    for result in results:
        extra = ((step.get("extra") if len(results) == 1 else None) or {}) | (result.get("extra") or {})
        if result.get("source_call_id") or result.get("content") is not None:
            yield {
                "role": "tool",
                "tool_call_id": result.get("source_call_id"),
                "content": result.get("content"),
                "is_error": extra.get("is_error", extra.get("tool_result_is_error")),
            }
