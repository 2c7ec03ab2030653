"""The providers' HTTP formats ("wires"), with one codec each. Model routes, the proxy and log readers all use them."""

from abrun.wires.anthropic import Anthropic
from abrun.wires.chat.codec import Chat
from abrun.wires.gemini.codec import Gemini
from abrun.wires.responses.codec import Responses

CHAT, RESPONSES, ANTHROPIC, GEMINI = Chat(), Responses(), Anthropic(), Gemini()
