"""tau2's results: flat calls, flagged errors, a scripted greeting, and a user who may call tools too."""

import math
from typing import Any

from abrun.core.episode import Episode
from abrun.traces.readers.logged import BilledUsage, billed
from abrun.traces.readers.transcript import Note, Transcript, as_text
from abrun.wires.chat.reply import usage_of


def episode_from_tau2(simulation: dict[str, Any], model: str, note: Note) -> Episode:
    transcript = Transcript(note)
    transcript.system(as_text(simulation.get("policy")))
    if not (messages := simulation.get("messages") or ()):
        note("simulation with no messages")
    for position, message in enumerate(messages):
        role, calls = message["role"].strip().lower(), message.get("tool_calls") or ()
        if role == "assistant":
            if position or calls or message.get("usage"):
                turn = transcript.turn(
                    as_text(message.get("content")), transcript.usage(_usage, message), model
                )
                for call in calls:
                    transcript.call(turn, call["name"], call.get("arguments"), call.get("id"))
        elif role == "user":
            transcript.user(as_text(message.get("content")))
            for _ in calls:
                note("call made by the user, not the agent")
        elif role == "tool":
            for result in message.get("tool_messages") or (message,):
                if result.get("requestor") != "user":
                    transcript.result(
                        result.get("id"), as_text(result.get("content")), bool(result.get("error"))
                    )
        elif role != "system":
            note(f"unknown message role {role[:40]!r}")
    return transcript.episode


def tau2_setting(results: dict[str, Any]) -> tuple[str, str, list[dict[str, Any]] | None]:
    """The domain, the agent's model and, where they were recorded, its tools."""
    info = results.get("info") or {}
    environment = info.get("environment_info") or {}
    definitions = environment.get("tool_defs") or {}
    tools = [{"name": name, "parameters": tool.get("params")} for name, tool in definitions.items()]
    return (
        as_text(environment.get("domain_name")),
        as_text((info.get("agent_info") or {}).get("llm")),
        tools or None,
    )


def _usage(message: dict[str, Any]) -> BilledUsage | None:
    usage = usage_of((message.get("raw_data") or {}).get("usage") or message.get("usage"))
    cost = float(message.get("cost") or 0)
    # tau2 writes a cost of 0 for a model whose price it doesn't know.
    return billed(usage, cost if 0 < cost < math.inf else None) if usage else None
