"""Converts chat requests to the Responses API and its replies back, for models that call tools only there."""

from collections.abc import Iterator

from abrun.wires import RESPONSES
from abrun.wires.chat.reply import completion
from abrun.wires.document import Json


def as_responses_request(chat: Json) -> Json:
    """The provider is told to store nothing, and to return the reasoning encrypted so that we can send it back."""
    request = {"store": False, "include": ["reasoning.encrypted_content"], **chat}
    request["input"] = [item for message in request.pop("messages") for item in _items(message)]
    request["tools"] = [
        {"type": "function", "strict": False, **t["function"]} for t in chat["tools"] or ()
    ] or None
    request["max_output_tokens"] = request.pop("max_tokens")
    if effort := request.pop("reasoning_effort", None):
        request["reasoning"] = {"effort": effort, **request.get("reasoning", {})}
    return request


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
        return
    # The provider wants reasoning back together with the items that followed it, under their own ids.
    reasoning = message.get("reasoning_items", [])
    yield from (item for item in reasoning if item["type"] != "function_call")
    if message["content"] and not reasoning:
        yield {"role": message["role"], "content": message["content"]}
    ids = (item["id"] for item in reasoning if item["type"] == "function_call" and "id" in item)
    for call in message.get("tool_calls", ()):
        item_id = next(ids, None)
        item = {"type": "function_call", "call_id": call["id"], **call["function"]}
        yield item | {"id": item_id} if item_id else item


def as_completion(body: Json) -> Json:
    if body.get("status") == "failed" or "output" not in body:
        raise ValueError("no reply")
    (reply,) = RESPONSES.replies(body)
    translation = completion(reply)
    if any(item["type"] == "reasoning" for item in body["output"]):
        translation["choices"][0]["message"]["reasoning_items"] = body["output"]
    return translation
