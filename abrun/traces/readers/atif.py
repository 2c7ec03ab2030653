"""Harbor's Agent Trajectory Interchange Format, as chat messages."""

from collections.abc import Iterator

from abrun.traces.readers.logged import COPIED, Note
from abrun.wires.document import Json


def is_atif(record: Json) -> bool:
    return str(record.get("schema_version")).upper().startswith("ATIF") and "steps" in record


def atif_request(trajectory: Json, note: Note) -> Json:
    agent = trajectory.get("agent") or {}
    messages: list[Json] = []
    for step in trajectory["steps"]:
        if step.get("is_copied_context"):
            note(COPIED)
        elif step["source"] == "agent":
            messages += _turn(step, agent.get("model_name"))
        else:
            # Some writers give a result to the step after its call.
            answers = [result for result in _results(step) if result["tool_call_id"]]
            messages += answers or [{"role": step["source"], "content": step.get("message")}]
    return {"messages": messages, "tools": agent.get("tool_definitions")}


def _turn(step: Json, model: object) -> list[Json]:
    metrics = step.get("metrics") or {}
    details = {
        "cached_tokens": metrics.get("cached_tokens"),
        "cache_write_tokens": (metrics.get("extra") or {}).get("cache_creation_input_tokens"),
    }
    calls = [
        {"id": call.get("tool_call_id"), "name": call["function_name"], "arguments": call.get("arguments")}
        for call in step.get("tool_calls") or ()
    ]
    turn = {"role": "assistant", "content": step.get("message"), "tool_calls": calls}
    turn |= {"usage": metrics | {"prompt_tokens_details": details}, "cost": metrics.get("cost_usd")}
    return [turn | {"model": step.get("model_name") or model}, *_results(step)]


def _results(step: Json) -> Iterator[Json]:
    """The format has no error flag, but its converters keep the agent's own under `extra`."""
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
