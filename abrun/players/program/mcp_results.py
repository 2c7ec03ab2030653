"""The result of an MCP tool as a text that a fault can change, and that text as a result again."""

import json
from typing import Any

from abrun.tool_values import schema_of

Fields = dict[str, Any]


def report(response: Fields, output: Fields | None) -> Fields:
    """A response's `text` and `shape`, and whether it `failed` or `paused`. See `abrun.core.call_site`.

    `output` is the tool's output schema, or None if the server has not listed the tool yet.
    """
    if "error" in response:
        return {"text": json.dumps({"error": response["error"].get("message")}), "failed": True}
    result = response["result"]
    if result.get("resultType") == "input_required":
        return {"paused": True}
    blocks = result.get("content", ())
    texts = [block["text"] for block in blocks if block.get("type") == "text"]
    text, value = "\n".join(texts), result.get("structuredContent")
    if result.get("isError"):
        return {"text": text or ("" if value is None else _text(value)), "failed": True}
    shape = {"schema": {}, "is_text": True, "standalone": len(texts) == len(blocks)}
    if value is None:
        return {"text": text, "shape": shape}
    keys, said = list(value) if isinstance(value, dict) else [], parsed(text)
    # A client may look the schema up only after the call. Until then, no key may come or go.
    shape["output"] = {"required": keys, "maxProperties": len(keys)} if output is None else output
    # Servers wrap whatever is not an object: the Python SDK as "result", and others beside the same text.
    if len(keys) == 1 and said != value and (keys == ["result"] or value[keys[0]] == text):
        shape["key"], value = keys[0], value[keys[0]]
    shape |= {"schema": schema_of(value, value), "is_text": isinstance(value, str)}
    if isinstance(value, str) or said != value:
        # Where the two copies differ, only the structured one can be changed and still be read back.
        shape["block_each"] = isinstance(value, list) and len(value) == len(texts)
        text = _text(value)
    return {"text": text, "shape": shape}


def changed(result: Fields, text: str, failed: bool, shape: Fields | None = None) -> Fields:
    """`result` saying `text`, which must have the `shape`. Some clients read the structured copy, so both change."""
    shape, texts = shape or {}, [text]
    new = {key: value for key, value in result.items() if key != "structuredContent"}
    if "output" in shape:
        value = text if shape["is_text"] else json.loads(text)
        new["structuredContent"] = {shape["key"]: value} if "key" in shape else value
        if shape.get("block_each"):
            texts = list(map(_text, value))
    media = [block for block in result.get("content", ()) if block.get("type") != "text"]
    content = [*({"type": "text", "text": each} for each in texts), *(media if shape and text else ())]
    return new | {"content": content, "isError": failed, "resultType": "complete"}


def parsed(text: str | bytes) -> Any:
    """None for a text that is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
