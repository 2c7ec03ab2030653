"""OpenAI's chat messages, with the older `function_call`."""

from collections.abc import Iterable
from typing import Any

from abrun.core.episode import Episode
from abrun.tools.failure import is_failure
from abrun.traces.readers.transcript import Note, Transcript, as_text, content_text
from abrun.wires.chat.reply import calls_in, usage_of


def episode_from_openai(messages: Iterable[dict[str, Any]], note: Note | None = None) -> Episode:
    transcript = Transcript(note)
    for message in messages:
        add_openai_message(transcript, message)
    return transcript.episode


def add_openai_message(transcript: Transcript, message: dict[str, Any]) -> None:
    role = message.get("role")
    content = message.get("content")
    text = content if type(content) is str else "" if content is None else content_text(content)
    if role == "assistant":
        _add_turn(transcript, message, text)
    elif role == "user":
        transcript.user(text)
    elif role == "tool" or role == "function":
        _add_result(transcript, message, text)
    elif role == "system" or role == "developer":
        transcript.system(text)
    elif type(role) is str and role != role.strip().lower():
        add_openai_message(transcript, {**message, "role": role.strip().lower()})
    else:
        transcript.note(f"unknown message role {as_text(role or message.get('type'))[:40]!r}")


def _add_turn(transcript: Transcript, message: dict[str, Any], text: str) -> None:
    turn = transcript.turn(text)
    if "usage" in message:
        turn.usage = transcript.usage(usage_of, message["usage"])
        turn.served_model = as_text(message.get("model"))
    for call in calls_in(message):
        transcript.call(turn, call.name, call.arguments, call.id)


def _add_result(transcript: Transcript, message: dict[str, Any], text: str) -> None:
    flag = message.get("is_error", message.get("error"))
    failed = bool(is_failure(text, flag if type(flag) is bool else None))
    # SWE-agent lists the ids that one observation answers.
    for call_id in message.get("tool_call_ids") or (message.get("tool_call_id"),):
        transcript.result(call_id, text, failed)
