"""LangChain's tools, through the user's own LangChain. abrun does not depend on it."""

import inspect
import sys
from collections.abc import Callable, Container
from importlib import import_module
from typing import Any

from abrun.errors import UsageError
from abrun.tools.calls import Result
from abrun.tools.described import Tool

_CALL_ID = "abrun"


def is_tool(value: object) -> bool:
    base = sys.modules.get("langchain_core.tools.base")
    return base is not None and isinstance(value, base.BaseTool)


def as_tool(tool: Any) -> Tool:
    """A LangChain tool as a `Tool`, with the name, description and schema that LangChain would show a model."""
    shown = import_module("langchain_core.utils.function_calling").convert_to_openai_tool(tool)["function"]
    parameters = shown.get("parameters") or {"type": "object", "properties": {}}
    injected = _injected(tool, parameters.get("properties", {}))
    for name, missing in injected.items():
        if missing:
            raise UsageError(
                f"Tool {tool.name} expects its agent to inject `{name}`. Wrap it in a function that supplies that."
            )
    return Tool(shown["name"], shown.get("description") or "", parameters, _runner(tool, injected))


def _injected(tool: Any, shown: Container[str]) -> dict[str, bool]:
    """The arguments that LangChain hides from the model, each with whether it would be left without a value."""
    found = {}
    if function := getattr(tool, "func", None) or getattr(tool, "coroutine", None):
        # A schema that the user gave may leave these out.
        for name, parameter in inspect.signature(function).parameters.items():
            if name in getattr(tool, "_injected_args_keys", ()):
                found[name] = parameter.default is parameter.empty and name != "tool_call_id"
    call_id = import_module("langchain_core.tools").InjectedToolCallId
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        supplied = any(mark is call_id or isinstance(mark, call_id) for mark in field.metadata)
        found[field.alias or name] = field.is_required() and not supplied
    return {name: missing for name, missing in found.items() if name not in shown}


def _runner(tool: Any, injected: Container[str]) -> Callable[..., Any]:
    def call(arguments: dict[str, Any]) -> dict[str, Any]:
        allowed = {name: value for name, value in arguments.items() if name not in injected}
        # Given a whole tool call, LangChain returns a message whose status says whether the tool failed.
        return {"type": "tool_call", "name": tool.name, "args": allowed, "id": _CALL_ID}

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
    return Result.error(str(content)) if getattr(message, "status", None) == "error" else content
