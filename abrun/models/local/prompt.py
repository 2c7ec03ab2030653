"""SmolLM3's own format for tools, to and from OpenAI's chat format.

Its chat template can't be used as it is: it drops past calls, and it prints today's date.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from abrun.core.messages import Reply
from abrun.tools.calls import Call
from abrun.wires import CHAT
from abrun.wires.chat.reply import text_of
from abrun.wires.document import Json

ANSWER = "final_answer"
END_OF_CALL = "</tool_call>"
_START_OF_CALL = '<tool_call>\n{"name": "'
_START_OF_REPLY = "<|im_start|>assistant\n<think>\n\n</think>\n"
_HEADER = """\
## Metadata

Knowledge Cutoff Date: June 2025
Today Date: 08 July 2025
Reasoning Mode: /no_think

## Custom Instructions

"""
_PLAIN_RULES = "You are a helpful AI assistant named SmolLM, trained by Hugging Face."
_TOOL_RULES = (
    "Use the tools to do what the user asks. Make one call at a time. "
    "Don't guess a value that a tool can give you."
)
_ANSWER_RULE = f" When all is done, or to ask the user something, call {ANSWER}."
_TOOLS = """\
### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
{}
</tools>

For each function call, return a json object with function name and arguments within \
<tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>

"""
_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_MARKUP = re.compile(r"<(?=\|\w+\|>|/?(tool_call|tool_response|think)>)")


@dataclass(frozen=True, slots=True)
class Prompt:
    """With tools, `text` ends with the start of a call: left free, the model stops early to talk."""

    text: str
    name_prefix: str | None
    """The part of the tool's name that `text` ends with. None where the model is to write plain text."""
    answers_by_call: bool
    """Whether the model gives its answer by calling `final_answer`."""
    schema: Json | None
    """The JSON Schema that the caller wants the answer to match."""

    def read(self, written: str) -> Reply:
        if self.name_prefix is None:
            return Reply(written.strip())
        call = _parse_call(self.name_prefix + written)
        if not (self.answers_by_call and call.name == ANSWER):
            return Reply(calls=[call])
        text = call.arguments if self.schema else call.args.get("text", call.arguments)
        return Reply(text if isinstance(text, str) else _json(text))


def prompt_for(body: Json) -> Prompt:
    choice = body.get("tool_choice") or "auto"
    tools = [] if choice == "none" else [tool["function"] for tool in body.get("tools") or ()]
    schema = CHAT.option(body, "reply_schema")
    answers = bool(tools) and choice == "auto" and all(tool["name"] != ANSWER for tool in tools)
    rules = []
    if answers:
        tools.append({"name": ANSWER, "description": "Reply to the user.", "parameters": schema or _TEXT})
    if tools:
        rules.append(_TOOL_RULES + _ANSWER_RULE if answers else _TOOL_RULES)
    turns = []
    for message in body["messages"]:
        # Text must not pass for the format's own tags.
        text = _MARKUP.sub("< ", text_of(message.get("content")))
        match message["role"]:
            case "system" | "developer":
                rules.append(text)
            case "assistant":
                turns.append(f"{_START_OF_REPLY}{_assistant_text(text, message, answers)}<|im_end|>\n")
            case "tool":
                turns.append(_turn("user", f"<tool_response>\n{text}\n</tool_response>"))
            case _:
                turns.append(_turn("user", text))
    system = _HEADER + "\n\n".join(rules or [_PLAIN_RULES]) + "\n\n"
    name_prefix = None
    if tools:
        listed = (
            _json({key: tool[key] for key in ("name", "description", "parameters") if key in tool})
            for tool in tools
        )
        system += _TOOLS.format(_MARKUP.sub("< ", "\n".join(listed)))
        name_prefix = f'{choice["function"]["name"]}",' if isinstance(choice, dict) else ""
    opening = "" if name_prefix is None else _START_OF_CALL + name_prefix
    return Prompt(
        "".join([_turn("system", system), *turns, _START_OF_REPLY, opening]), name_prefix, answers, schema
    )


def _turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def _assistant_text(text: str, message: Json, answers_by_call: bool) -> str:
    calls = [
        (call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls") or ()
    ]
    if answers_by_call and not calls:
        text, calls = "", [(ANSWER, _json({"text": text}))]
    return "\n".join(filter(None, [text, *(_format_call(name, arguments) for name, arguments in calls)]))


def _format_call(name: str, arguments: str) -> str:
    # Spaced as the model writes it, so that the server's cache still holds it. Broken JSON is shown as it is.
    with suppress(ValueError, RecursionError):
        arguments = _json(json.loads(arguments))
    call = _MARKUP.sub("< ", f'{name}", "arguments": {arguments}}}')
    return f"{_START_OF_CALL}{call}\n{END_OF_CALL}"


def _parse_call(written: str) -> Call:
    """A call that is not valid JSON is still the model's call, and the tool's validation will answer it."""
    with suppress(ValueError, RecursionError):
        call, _ = json.JSONDecoder(strict=False).raw_decode('{"name": "' + written)
        return Call(str(call.pop("name")), _json(call.get("arguments", call)))
    name, _, rest = written.partition('"')
    return Call(name.strip(), rest.partition(":")[2].strip().removesuffix("}"))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
