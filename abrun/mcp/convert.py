"""MCP's tools and results in abrun's terms."""

import json
from dataclasses import replace
from typing import Any

from mcp import types

from abrun.tools.spec import ToolSpec


def spec_of(tool: types.Tool, trusted: bool) -> ToolSpec:
    # With nothing to go on, a tool may change anything, so it is never cached, and may return anyone's text.
    spec = ToolSpec(tool.name, tool.description or "", tool.input_schema, effect="write", untrusted=True)
    hints = tool.annotations
    if not trusted or hints is None or not hints.model_dump(exclude={"title"}, exclude_none=True):
        return spec
    # A hint that is left out has the protocol's default. No hint promises that a read is stable.
    open_world = hints.open_world_hint is not False
    if hints.read_only_hint:
        return replace(spec, effect="read", untrusted=open_world)
    if hints.destructive_hint is not False:
        spec = replace(spec, effect="destructive")
    return replace(spec, untrusted=open_world, egress=open_world)


def text_of(result: types.CallToolResult) -> str:
    """What the model reads. Servers repeat structured content as text, so it only stands in for text."""
    parts = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(filter(None, parts))


def value_of(result: types.CallToolResult) -> Any:
    """What a check reads."""
    value = result.structured_content
    if value is None:
        return text_of(result)
    # The Python SDK wraps whatever is not an object.
    return value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type}, not shown]"
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[{block.resource.uri}, not shown]"
