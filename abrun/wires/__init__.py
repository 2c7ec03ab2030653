"""One codec for each wire format. Routes, the gateway, `--agent` and the log readers all use these."""

from abrun.wires.anthropic.codec import Anthropic
from abrun.wires.base import Wire
from abrun.wires.chat.codec import Chat
from abrun.wires.gemini.codec import Gemini
from abrun.wires.responses.codec import Responses

CHAT, RESPONSES, ANTHROPIC, GEMINI = Chat(), Responses(), Anthropic(), Gemini()
WIRES: dict[str, Wire] = {wire.name: wire for wire in (CHAT, RESPONSES, ANTHROPIC, GEMINI)}
