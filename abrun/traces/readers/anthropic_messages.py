"""Anthropic's messages. Tools that the provider runs itself are not the client's calls, and are left out."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from abrun.core.episode import Episode, Turn, Usage
from abrun.tools.failure import is_failure
from abrun.traces.readers.logged import billed
from abrun.traces.readers.transcript import Note, Transcript, as_text, content_text
from abrun.wires.anthropic.usage import usage_of

Content = str | list[dict[str, Any]] | None


def episode_from_anthropic(
    messages: Iterable[dict[str, Any]], system: Content = None, note: Note | None = None
) -> Episode:
    transcript = Transcript(note)
    transcript.system(content_text(system))
    for message in messages:
        add_anthropic_message(transcript, message)
    return transcript.episode


def add_anthropic_message(transcript: Transcript, message: dict[str, Any]) -> None:
    role = as_text(message.get("role")).strip().lower()
    if role == "assistant":
        usage = transcript.usage(anthropic_usage, message.get("usage"))
        turn = transcript.turn("", usage, as_text(message.get("model")))
        add_assistant_content(transcript, turn, message.get("content"))
    elif role == "user":
        add_user_content(transcript, message.get("content"), is_failure)
    elif role == "system":
        transcript.system(content_text(message.get("content")))
    else:
        transcript.note(f"unknown message role {role[:40]!r}")


def add_assistant_content(transcript: Transcript, turn: Turn, content: Content) -> None:
    if isinstance(content, str):
        turn.text += content
        return
    for block in content or ():
        kind = block.get("type")
        if kind == "tool_use":
            transcript.call(turn, block["name"], block.get("input"), block.get("id"))
        elif kind == "text":
            turn.text += block["text"]


def add_user_content(
    transcript: Transcript, content: Content, unflagged_is_error: Callable[[str], bool | None] | None = None
) -> None:
    if isinstance(content, str):
        transcript.user(content)
        return
    for block in content or ():
        kind = block.get("type")
        if kind == "tool_result":
            text = content_text(block.get("content"))
            failed = block.get("is_error")
            if failed is None and unflagged_is_error:
                failed = unflagged_is_error(text)
            transcript.result(block.get("tool_use_id"), text, bool(failed))
        else:
            transcript.user(as_text(block.get("text")))


def anthropic_usage(usage: dict[str, Any] | None) -> Usage | None:
    if not usage or not (found := usage_of(usage)):
        return None
    hour = found.cache_write_tokens and (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    return replace(billed(found, None), hour_cache_tokens=int(hour)) if hour else found
