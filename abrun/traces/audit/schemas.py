"""Tool schemas, from a log or from a file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from abrun.errors import UsageError
from abrun.files import MAX_CONFIG_BYTES, read_text
from abrun.tools.spec import ToolSpec
from abrun.traces.readers.logged import MALFORMED
from abrun.traces.readers.records import parse
from abrun.wires import CHAT, GEMINI, RESPONSES
from abrun.wires.base import Wire


def specs_from(tools: list[Any], wire: Wire | None = None) -> list[ToolSpec]:
    """From any wire's format, or MCP's. What is no tool is left out."""
    specs: list[ToolSpec] = []
    for tool in tools:
        with suppress(*MALFORMED):
            codec = RESPONSES if tool.get("type") == "namespace" else wire or CHAT
            if "functionDeclarations" in tool or "function_declarations" in tool:
                codec = GEMINI
            specs += codec.specs(
                {"parameters": tool["inputSchema"], **tool} if "inputSchema" in tool else tool
            )
    return [
        ToolSpec(spec.name, parameters=spec.parameters if isinstance(spec.parameters, dict) else None)
        for spec in specs
        if isinstance(spec.name, str)
    ]


def load_tools(path: Path) -> list[ToolSpec]:
    """A list of tools, or an object with one under `tools`."""
    return _specs_in(_read_json(path), path)


def tools_beside(folder: Path) -> dict[Path, list[ToolSpec]]:
    """The files in `folder` that are named like `*tools*.json` and hold only tools."""
    found = {}
    for path in sorted(folder.glob("*[Tt]ools*.json")):
        with suppress(UsageError):
            content = _read_json(path) if path.is_file() else None
            if not (
                isinstance(content, dict) and content.keys() & {"messages", "contents", "input", "output"}
            ):
                found[path] = _specs_in(content, path)
    return found


def _read_json(path: Path) -> Any:
    try:
        return parse(read_text(path, MAX_CONFIG_BYTES).encode())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None


def _specs_in(content: Any, path: Path) -> list[ToolSpec]:
    if isinstance(content, dict):
        content = content.get("tools") or content.get("functions") or [content]
    specs = specs_from(content) if isinstance(content, list) else []
    if not any(spec.parameters is not None for spec in specs):
        raise UsageError(f"{path} holds no tool schema. Give a JSON list in a provider's or MCP's format.")
    return specs
