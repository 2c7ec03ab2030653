"""Builds a tool's schema from its function's signature and docstring, and calls it with a model's arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from abrun.errors import InvalidCall, UsageError
from abrun.tools.described import checked_spec
from abrun.tools.spec import ToolSpec

SCHEMA_HINT = "or give its schema with Tool(name, description, parameters, run)"


class _Untitled(GenerateJsonSchema):
    """Leaves out each argument's `title`, which only repeats its name and would cost tokens in every request."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Declaration:
    """A function's schema. It is built on first use, since the signature may name a class that is defined later."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, method: bool) -> None:
        self.function = _unwrap_partial(function)
        self.method = method
        """Whether the first parameter is `self`, which the model doesn't supply."""
        self._options = options
        is_partial = isinstance(self.function, partial)
        self._fixed = self.function.keywords if is_partial else {}
        self._original = self.function.func if is_partial else function
        # A partial may have been given a name and a docstring of its own.
        while isinstance(function, partial) and not hasattr(function, "__name__"):
            function = function.func
        self._name = getattr(function, "__name__", type(function).__name__)
        self._documented = self._original if function.__doc__ == partial.__doc__ else function

    @cached_property
    def spec(self) -> ToolSpec:
        name = self._name
        try:
            schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise UsageError(
                f"Tool {name} has an argument type with no JSON Schema ({cause}). "
                f"Fix that argument with functools.partial, {SCHEMA_HINT}."
            ) from None
        del schema["title"]
        return checked_spec(name, (self._docstring.description or "").strip(), schema, self._options)

    def bind(self, run: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """A function that calls `run`, with the JSON arguments converted to the types in the signature."""
        try:
            model = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()]
            raise InvalidCall(f"Invalid arguments for {self._name}: {'; '.join(problems)}.") from None
        positional = []
        keywords = {
            name: value for name, value in (model.model_extra or {}).items() if name not in self._fixed
        }
        for (name, parameter), value in zip(self._named.items(), model.__dict__.values(), strict=True):
            default = parameter.default
            if (
                name not in arguments
                and default is not parameter.empty
                and not isinstance(default, FieldInfo)
            ):
                value = default  # Not pydantic's copy: a default such as `log=LOG` may hold the state.
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[name] = value
        return partial(run, *positional, **keywords)

    @cached_property
    def _docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self._documented) or "")

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        fix = f"Name each argument, {SCHEMA_HINT}."
        try:
            parameters = list(inspect.signature(self.function).parameters.values())[self.method :]
        except ValueError:
            raise UsageError(f"Tool {self._name} has no signature to read. {fix}") from None
        for parameter in parameters:
            if parameter.kind is parameter.VAR_POSITIONAL or (
                parameter.kind is parameter.VAR_KEYWORD and len(parameters) == 1
            ):
                raise UsageError(f"Tool {self._name} takes {parameter}, which names no argument. {fix}")
        return [parameter for parameter in parameters if parameter.name not in self._fixed]

    @cached_property
    def _named(self) -> dict[str, inspect.Parameter]:
        return {each.name: each for each in self._parameters if each.kind is not each.VAR_KEYWORD}

    @cached_property
    def _model(self) -> type[BaseModel]:
        parameters, hints = self._named, self._hints()
        described = {parameter.arg_name: parameter.description for parameter in self._docstring.params}
        fields: dict[str, Any] = {}
        # Numbered fields with aliases, since an argument may be called `schema` or `copy`.
        for position, (name, parameter) in enumerate(parameters.items()):
            field = Field(alias=name, description=described[name]) if name in described else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"argument_{position}"] = (Annotated[hints.get(name, Any), field], default)
        config = ConfigDict(extra="allow" if len(parameters) < len(self._parameters) else "forbid")
        return create_model("Arguments", __config__=config, **fields)

    def _hints(self) -> dict[str, Any]:
        """The type hints of the model's arguments only. The others' types may exist only for a type checker."""
        hints = {name: p.annotation for name, p in self._named.items() if p.annotation is not p.empty}
        scope = getattr(inspect.unwrap(self._original), "__globals__", {})
        return get_type_hints(SimpleNamespace(__annotations__=hints), scope, include_extras=True)


@dataclass(frozen=True)
class FunctionTool:
    """A tool made from a Python function, or from a method that is bound to its world."""

    declared: Declaration
    run: Callable[..., Any]

    @property
    def spec(self) -> ToolSpec:
        return self.declared.spec

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        return self.declared.bind(self.run, arguments)


def _unwrap_partial(function: Any) -> Any:
    """Strip the wrappers that would hide a partial's fixed arguments, and merge nested partials."""
    inner = inspect.unwrap(function, stop=lambda each: isinstance(each, partial) or inspect.ismethod(each))
    if not isinstance(inner, partial) or hasattr(function, "__signature__"):
        return function
    return partial(_unwrap_partial(inner.func), *inner.args, **inner.keywords)
