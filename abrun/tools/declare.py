"""The `@tool` decorator, and collecting the tools of a world or of a task's `tools` list."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial, update_wrapper
from typing import Any, TypeVar, get_args, overload

from abrun.errors import UsageError, unknown
from abrun.tools import langchain
from abrun.tools.described import Tool
from abrun.tools.signature import SCHEMA_HINT, Declaration, FunctionTool
from abrun.tools.spec import WRITES, Effect

Function = TypeVar("Function")
_ATTRIBUTE = "__abrun_tool__"
AnyTool = Tool | FunctionTool


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    effect: Effect = ...,
    stable: bool = ...,
    untrusted: bool = ...,
    egress: bool = ...,
    aliases: Mapping[str, str] | None = ...,
    idempotency_key: str | None = ...,
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    effect: Effect | None = None,
    stable: bool = False,
    untrusted: bool = False,
    egress: bool = False,
    aliases: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
) -> Function | Callable[[Function], Function]:
    """Offer a world's method to the model, or say more about one of a task's `tools`.

    `ToolSpec` explains the options.
    """
    if effect is not None and effect not in get_args(Effect):
        raise unknown("effect", str(effect), get_args(Effect))
    declared, effect = effect is not None, effect or "write"
    if stable and effect in WRITES:
        raise UsageError(f'stable=True is for reads, and this tool has effect="{effect}".')
    options = {
        "effect": effect,
        "effect_declared": declared,
        "stable": stable,
        "untrusted": untrusted,
        "egress": egress,
        "aliases": dict(aliases or {}),
        "idempotency_key": idempotency_key,
    }

    def declare(function: Any) -> Any:
        if langchain.is_tool(function):
            function = langchain.as_tool(function)
        if isinstance(function, Tool):
            return replace(function, options=options)
        if not callable(function) and not isinstance(function, classmethod):
            raise UsageError(f"tool() takes a function, a Tool or a LangChain tool, not {function!r}.")
        method = isinstance(function, staticmethod | classmethod) or _is_method(function)
        # Other tasks may use a plain function with other options, so mark a copy of it.
        marked = function if method else update_wrapper(partial(function), function)
        setattr(marked, _ATTRIBUTE, Declaration(function, options, method=method))
        return marked

    return declare if function is None else declare(function)


def _is_method(function: Any) -> bool:
    """Whether `function` takes `self`, or is being defined in a class's body."""
    if inspect.ismethod(function) or not inspect.isfunction(inner := inspect.unwrap(function)):
        return False
    if next(iter(inspect.signature(function).parameters), None) == "self":
        return True
    owner, frame = inner.__qualname__.rpartition(".")[0], inspect.currentframe()
    while frame and frame.f_code.co_qualname != owner:
        frame = frame.f_back
    return frame is not None


def declarations(world: type) -> dict[str, Declaration]:
    """A class's `@tool` methods by name, in the order that they were written, inherited ones first."""
    members = {name: member for base in reversed(world.__mro__) for name, member in vars(base).items()}
    found = {}
    for name, member in members.items():
        declared = _declaration_of(member) or _declaration_of(getattr(member, "__func__", None))
        if declared is None and not (isinstance(member, Tool) and member.options):
            continue
        if declared is None or isinstance(member, staticmethod | classmethod) or not declared.method:
            raise UsageError(
                f"{world.__name__}.{name} must be a plain method that takes `self`. "
                "Pass a function that exists already in Task(tools=[...])."
            )
        found[name] = declared
    return found


def tools_of(world: object) -> dict[str, AnyTool]:
    """A world's `@tool` methods or, if it has none, what it lists in its `tools`."""
    methods = _methods(type(world))  # type: ignore[arg-type]
    if methods:
        return by_name([FunctionTool(declared, getattr(world, name)) for name, declared in methods.items()])
    if listed := getattr(world, "tools", None):
        return by_name(listed)
    raise UsageError(
        f"{type(world).__name__} has no tools. Mark its methods with @tool, or list them in its `tools`."
    )


def by_name(tools: object) -> dict[str, AnyTool]:
    """A list of functions, `Tool`s and LangChain tools, keyed by their names."""
    if not isinstance(tools, list | tuple):
        raise UsageError(f"`tools` must be a list, not a {type(tools).__name__}.")
    named: dict[str, AnyTool] = {}
    for each in map(_as_tool, tools):
        if (name := each.spec.name) in named:
            raise UsageError(
                f"Two tools are named {name}. Remove one, or give it another name (a function's is its `__name__`)."
            )
        named[name] = each
    return named


def _as_tool(given: Any) -> AnyTool:
    if isinstance(given, AnyTool):
        return given
    if langchain.is_tool(given):
        return langchain.as_tool(given)
    if not callable(given) or isinstance(given, type):
        what = given.__name__ if isinstance(given, type) else f"A {type(given).__name__}"
        raise UsageError(f"{what} is no tool. Pass a function or a LangChain tool, {SCHEMA_HINT}.")
    if inspect.ismethod(given):
        declared = _declaration_of(given) or _method_declaration(given.__func__)
    else:
        declared = _declaration_of(given) or Declaration(given, {}, method=False)
        if declared.method:  # Decorated in a class, but passed without its object.
            raise UsageError(f"Tool {declared.spec.name} is a method. Pass its class as the Task's `world`.")
    if "self" in (declared.spec.parameters or {})["properties"]:
        raise UsageError(
            f"Tool {declared.spec.name} takes `self`. Pass the method of an object, not of a class."
        )
    if not declared.spec.name.isidentifier():
        raise UsageError(f"A lambda has no name to show the model. Write it with `def`, {SCHEMA_HINT}.")
    return FunctionTool(declared, given)


def _declaration_of(member: object) -> Declaration | None:
    declared = getattr(member, _ATTRIBUTE, None)
    return declared if isinstance(declared, Declaration) else None


_methods = lru_cache(maxsize=256)(declarations)


@lru_cache(maxsize=1024)
def _method_declaration(function: Callable[..., Any]) -> Declaration:
    """Cached, so that a method's schema is built once and not for every episode's world."""
    return Declaration(function, {}, method=True)
