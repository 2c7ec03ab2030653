"""A plain question, with no tools, for the model that answered a program's request."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import cycle

from abrun.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire
from abrun.wires.chat.codec import NEWER_LIMIT
from abrun.wires.document import Json

_KEPT = (
    *("model", "max_tokens", NEWER_LIMIT, "temperature"),
    *("reasoning", "thinking", "enable_thinking", "chat_template_kwargs"),
    *("store", "provider", "service_tier", "inference_geo", "safetySettings", "safety_settings"),
)
"""The keys that are copied from the program's request: its model, limits, routing and storage."""
_GEMINI_CONFIGS = ("generationConfig", "generation_config")
_GEMINI_THINKING = ("thinkingConfig", "thinking_config")


def plain_request(wire: Wire, like: Json, system: str, texts: Sequence[str]) -> Json:
    """`texts` are the user's and the model's in turn. The settings are those of the request `like`.

    The model has taken those, and may refuse others: one that reasons takes no temperature, and needs room to think.
    """
    model = "model" if wire is GEMINI else "assistant"
    turns = list(zip(cycle(("user", model)), texts))
    said = [{"role": role, "content": text} for role, text in turns]
    messages: dict[Wire, Json] = {
        CHAT: {"messages": [{"role": "system", "content": system}, *said]},
        RESPONSES: {"instructions": system, "input": said},
        ANTHROPIC: {"system": system, "messages": said},
        GEMINI: {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": role, "parts": [{"text": text}]} for role, text in turns],
        },
    }
    request = _only(like, _KEPT) | messages[wire]
    request |= {
        name: _only(config, _GEMINI_THINKING) for name, config in _only(like, _GEMINI_CONFIGS).items()
    }
    options = ("max_tokens", "temperature", "reasoning_effort")
    wire.set_options(request, {name: wire.option(like, name) for name in options})
    return request


def _only(holder: Json, keys: tuple[str, ...]) -> Json:
    return {key: deepcopy(holder[key]) for key in keys if holder.get(key) is not None}
