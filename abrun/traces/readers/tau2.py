"""tau2's results, as chat messages. They open with a scripted greeting, and the user may call tools too."""

from abrun.traces.readers.logged import Note
from abrun.wires.document import Json


def is_tau2(record: Json) -> bool:
    return "simulations" in record or ("termination_reason" in record and "task_id" in record)


def tau2_request(simulation: Json, info: Json, note: Note) -> Json:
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
