"""LangChain's tools, through the user's own LangChain. abrun does not depend on it."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from abrun.errors import UsageError
from abrun.tools.calls import Call, Result

_CALL_ID = "abrun"


def is_tool(value: object) -> bool:
    base = sys.modules.get("langchain_core.tools.base")
    return base is not None and isinstance(value, base.BaseTool)


def described(tool: Any) -> tuple[str, str, dict[str, Any]]:
    """The name, description and schema that LangChain itself would show a model."""
    shown = import_module("langchain_core.utils.function_calling").convert_to_openai_tool(tool)["function"]
    parameters = shown.get("parameters") or {"type": "object", "properties": {}}
    injected_id = import_module("langchain_core.tools").InjectedToolCallId
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        hidden = field.is_required() and (field.alias or name) not in parameters.get("properties", {})
        if hidden and not any(
            mark is injected_id or isinstance(mark, injected_id) for mark in field.metadata
        ):
            raise UsageError(
                f"Tool {tool.name} expects its agent to inject `{name}`. Wrap it in a function that supplies that."
            )
    return shown["name"], shown.get("description") or "", parameters


def runner(tool: Any) -> Callable[..., Any]:
    def call(arguments: dict[str, Any]) -> dict[str, Any]:
        # Only a whole tool call is answered with a message, which says whether the tool failed.
        return {"type": "tool_call", "name": tool.name, "args": arguments, "id": _CALL_ID}

    def run(**arguments: Any) -> object:
        return _content(tool.invoke(call(arguments)))

    async def run_async(**arguments: Any) -> object:
        return _content(await tool.ainvoke(call(arguments)))

    return run_async if _is_async(tool) else run


def _is_async(tool: Any) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    return type(tool)._arun is not import_module("langchain_core.tools").BaseTool._arun


def _content(message: Any) -> object:
    content = getattr(message, "content", message)
    if getattr(message, "status", None) == "error":
        return Result.error(str(content))
    # LangChain has already made JSON of a returned dict.
    if isinstance(content, str) and (value := Call("", content).args).get("error"):
        return value
    return content
