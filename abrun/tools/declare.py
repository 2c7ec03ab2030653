"""Tools from Python functions: a schema from a signature and docstring, and the lists that a task gives."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, update_wrapper
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar, get_args, get_type_hints, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from abrun.errors import InvalidCall, UsageError, unknown
from abrun.tools import langchain
from abrun.tools.described import Tool as Tool
from abrun.tools.spec import Effect, ToolSpec

Function = TypeVar("Function", bound=Callable[..., Any])
_ATTRIBUTE = "__abrun_tool__"
_SPELL_IT_OUT = "or give its schema with Tool(name, description, parameters, run)"


class _Untitled(GenerateJsonSchema):
    """A title only repeats the argument's name, and every request would pay for it."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Declaration:
    """A schema from a signature and docstring. Built lazily, since a signature may name a later class."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, method: bool) -> None:
        self.function = function
        self.method = method
        """Whether the first argument is the world, and so none of the model's."""
        self._options = options
        self._fixed: set[str] = set()
        while isinstance(function, partial):
            self._fixed.update(function.keywords)
            function = function.func
        self._original = function
        self._name = getattr(function, "__name__", type(function).__name__)

    @cached_property
    def spec(self) -> ToolSpec:
        name = self._name
        try:
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise UsageError(
                f"Tool {name} has an argument type with no JSON Schema ({cause}). "
                f"Fix that argument with functools.partial, {_SPELL_IT_OUT}."
            ) from None
        del schema["title"]
        arguments = schema["properties"]
        for right in self._options.get("aliases", {}).values():
            if right not in arguments:
                raise unknown(f"argument in the aliases of {name}:", right, arguments)
        if (key := self._options.get("idempotency_key")) and key not in arguments:
            raise unknown(f"argument as the idempotency_key of {name}:", key, arguments)
        return ToolSpec(name, (self._docstring.description or "").strip(), schema, **self._options)

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """JSON arguments as the Python values that the signature asks for."""
        try:
            values = self._model.model_validate(arguments).__dict__.values()
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()]
            raise InvalidCall(f"Invalid arguments for {self._name}: {'; '.join(problems)}.") from None
        return dict(zip(self._parameters, values, strict=True))

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self._original) or "")

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        fix = f"Name each argument, {_SPELL_IT_OUT}."
        try:
            parameters = list(inspect.signature(self.function).parameters.values())[self.method :]
        except ValueError:
            raise UsageError(f"Tool {self._name} has no signature to read. {fix}") from None
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"Tool {self._name} takes {parameter}, which can't be passed by name. {fix}")
        return {parameter.name: parameter for parameter in parameters if parameter.name not in self._fixed}

    @cached_property
    def _model(self) -> type[BaseModel]:
        parameters, hints = self._parameters, self._hints()
        described = {parameter.arg_name: parameter.description for parameter in self._docstring.params}
        fields: dict[str, Any] = {}
        # Numbered fields with aliases, since an argument may be called `schema` or `copy`.
        for position, (name, parameter) in enumerate(parameters.items()):
            field = Field(alias=name, description=described[name]) if name in described else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"argument_{position}"] = (Annotated[hints.get(name, Any), field], default)
        return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)

    def _hints(self) -> dict[str, Any]:
        """Of the model's arguments alone: the others' types may be imported only for a type checker."""
        hints = {name: p.annotation for name, p in self._parameters.items() if p.annotation is not p.empty}
        scope = getattr(inspect.unwrap(self._original), "__globals__", {})
        return get_type_hints(SimpleNamespace(__annotations__=hints), scope, include_extras=True)


@dataclass(frozen=True)
class FunctionTool:
    """A function with its declaration. A method is bound to its world."""

    declared: Declaration
    run: Callable[..., Any]

    @property
    def spec(self) -> ToolSpec:
        return self.declared.spec

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        return partial(self.run, **self.declared.keywords(arguments))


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
    effect: Effect = "write",
    stable: bool = False,
    untrusted: bool = False,
    egress: bool = False,
    aliases: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
) -> Function | Callable[[Function], Function]:
    """Offer a world's method to the model, or say more about a function in a task's `tools`.

    `ToolSpec` explains the options.
    """
    if effect not in get_args(Effect):
        raise unknown("effect", str(effect), get_args(Effect))
    if stable and effect in ("write", "destructive"):
        raise UsageError(f'stable=True is for reads, and this tool has effect="{effect}".')
    options = {
        "effect": effect,
        "stable": stable,
        "untrusted": untrusted,
        "egress": egress,
        "aliases": dict(aliases or {}),
        "idempotency_key": idempotency_key,
    }

    def declare(function: Any) -> Any:
        if not callable(function) and not isinstance(function, classmethod):
            raise UsageError(
                f"tool() takes a function. Put a {type(function).__name__} in Task(tools=[...])."
            )
        method = isinstance(function, staticmethod | classmethod) or _is_method(function)
        # A function that exists already may serve other tasks too, so it is left as it is.
        marked = function if method else update_wrapper(partial(function), function)
        setattr(marked, _ATTRIBUTE, Declaration(function, options, method=method))
        return marked

    return declare if function is None else declare(function)


def _is_method(function: Any) -> bool:
    """Whether it takes `self`, or belongs to a class whose body is running now."""
    if inspect.ismethod(function) or not inspect.isfunction(inner := inspect.unwrap(function)):
        return False
    if next(iter(inspect.signature(function).parameters), None) == "self":
        return True
    owner, frame = inner.__qualname__.rpartition(".")[0], inspect.currentframe()
    while frame and frame.f_code.co_qualname != owner:
        frame = frame.f_back
    return frame is not None


def declarations(world: type) -> dict[str, Declaration]:
    """The tools of a class by attribute, in the order they were written, its bases' first."""
    members = {name: member for base in reversed(world.__mro__) for name, member in vars(base).items()}
    found = {}
    for name, member in members.items():
        declared = _declared(member) or _declared(getattr(member, "__func__", None))
        if declared is None:
            continue
        if isinstance(member, staticmethod | classmethod) or not declared.method:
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
    if not isinstance(tools, list | tuple):
        raise UsageError(f"`tools` must be a list, not a {type(tools).__name__}.")
    named: dict[str, AnyTool] = {}
    for each in map(_as_tool, tools):
        if (name := each.spec.name) in named:
            raise UsageError(f"Two tools are named {name}. Remove one, or rename it.")
        named[name] = each
    return named


def _as_tool(given: Any) -> AnyTool:
    if isinstance(given, AnyTool):
        return given
    if langchain.is_tool(given):
        return Tool(*langchain.described(given), langchain.runner(given))
    if not callable(given) or isinstance(given, type):
        what = given.__name__ if isinstance(given, type) else f"A {type(given).__name__}"
        raise UsageError(f"{what} is no tool. Pass a function or a LangChain tool, {_SPELL_IT_OUT}.")
    if inspect.ismethod(given):
        declared = _declared(given) or _method_declaration(given.__func__)
    else:
        declared = _declared(given) or Declaration(given, {}, method=False)
        if declared.method:  # Marked in a class, and passed without its object.
            raise UsageError(f"Tool {declared.spec.name} is a method. Pass its class as the Task's `world`.")
    if "self" in (declared.spec.parameters or {})["properties"]:
        raise UsageError(
            f"Tool {declared.spec.name} takes `self`. Pass the method of an object, not of a class."
        )
    if not declared.spec.name.isidentifier():
        raise UsageError(f"A lambda has no name to show the model. Write it with `def`, {_SPELL_IT_OUT}.")
    return FunctionTool(declared, given)


def _declared(member: object) -> Declaration | None:
    declared = getattr(member, _ATTRIBUTE, None)
    return declared if isinstance(declared, Declaration) else None


_methods = lru_cache(maxsize=256)(declarations)


@lru_cache(maxsize=1024)
def _method_declaration(function: Callable[..., Any]) -> Declaration:
    """Shared by every world that lists this method."""
    return Declaration(function, {}, method=True)
