"""Which of a program's requests count as the same, and so share a reply."""

import json
import re

from abrun.proxy import routes
from abrun.wires.base import Wire
from abrun.wires.document import Json
from abrun.wires.history import ModelTurn

# What a client makes up for each run, and the model never reads.
_LABELS = ("user", "metadata", "client_metadata", "prompt_cache_key", "safety_identifier")
_ITEM_LABELS = ("id", "internal_chat_message_metadata_passthrough")
_CALL_ID = re.compile(r'("(?:id|call_id|tool_call_id|tool_use_id)": )("[^"]*")')
# How Codex opens a command's output.
_TIMING = re.compile(r"Chunk ID: \w+|Wall time:? [\d.]+ seconds")


def what_it_says(wire: Wire, path: str, request: Json) -> str:
    """A request as text, without its calls' ids and whatever else the model doesn't read."""
    said = {key: value for key, value in request.items() if key not in _LABELS}
    if isinstance(items := said.get(wire.history_key), list):
        said[wire.history_key] = [_unlabelled(item) for item in items]
    turns = (entry for entry in wire.history(request).entries if isinstance(entry, ModelTurn))
    calls = (call for turn in turns for call in turn.calls)
    numbers = {json.dumps(call.id): number for number, call in enumerate(calls)}
    text = _CALL_ID.sub(
        lambda found: f"{found[1]}<call {numbers[found[2]]}>" if found[2] in numbers else found[0],
        json.dumps(said, sort_keys=True),
    )
    # Gemini has these two in the URL.
    model, streamed = routes.model_in(path), routes.asks_to_stream(path, request)
    return f"{wire.name} {model} {streamed}\n{_TIMING.sub('', text)}"


def _unlabelled(item: Json) -> Json:
    """A reference to a stored item is nothing but its id."""
    unlabelled = {key: value for key, value in item.items() if key not in _ITEM_LABELS}
    return unlabelled if unlabelled.keys() - {"type"} else item
