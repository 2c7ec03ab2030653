"""`@tool`: a schema from a function's signature and docstring."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_args, get_type_hints, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema

from abrun.errors import UsageError, unknown
from abrun.tools.spec import Effect, ToolSpec

Function = TypeVar("Function", bound=Callable[..., Any])
_ATTRIBUTE = "__abrun_tool__"


class _Untitled(GenerateJsonSchema):
    """A title only repeats the argument's name, and every request would pay for it."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Declaration:
    """Built lazily, so that a signature may name a class that is defined after it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function = function
        self._options = options

    @cached_property
    def spec(self) -> ToolSpec:
        name = self.function.__name__
        try:
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            raise UsageError(f"Tool {name} has an argument type with no JSON Schema: {error}") from None
        del schema["title"]
        for right in self._options["aliases"].values():
            if right not in schema["properties"]:
                raise unknown(f"argument in the aliases of {name}:", right, schema["properties"])
        return ToolSpec(name, (self._docstring.description or "").strip(), schema, **self._options)

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """JSON arguments as the Python values that the signature asks for."""
        values = self._model.model_validate(arguments).__dict__.values()
        return dict(zip(self._parameters, values, strict=True))

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self.function) or "")

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"Tool {self.function.__name__} takes {parameter}. Name each argument.")
        return {parameter.name: parameter for parameter in parameters}

    @cached_property
    def _model(self) -> type[BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        described = {parameter.arg_name: parameter.description for parameter in self._docstring.params}
        fields: dict[str, Any] = {}
        # Numbered fields with aliases, since an argument may be called `schema` or `copy`.
        for position, (name, parameter) in enumerate(self._parameters.items()):
            field = Field(alias=name, description=described[name]) if name in described else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"argument_{position}"] = (Annotated[hints.get(name, Any), field], default)
        return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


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
) -> Function | Callable[[Function], Function]:
    """Offer a method of a world to the model. `ToolSpec` explains the options."""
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
    }

    def declare(function: Function) -> Function:
        setattr(function, _ATTRIBUTE, Declaration(function, options))
        return function

    return declare(function) if function else declare


def declarations(world: type) -> dict[str, Declaration]:
    """The tools of a class by attribute, in the order they were written, its bases' first."""
    members = {name: member for base in reversed(world.__mro__) for name, member in vars(base).items()}
    for name, member in members.items():
        if isinstance(member, staticmethod | classmethod) and any(
            hasattr(m, _ATTRIBUTE) for m in (member, member.__func__)
        ):
            raise UsageError(f"Tool {name} must be a plain method that takes `self`.")
    found = {name: getattr(member, _ATTRIBUTE, None) for name, member in members.items()}
    return {name: declared for name, declared in found.items() if isinstance(declared, Declaration)}
