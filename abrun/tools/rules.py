"""A policy's rule on one argument. A deny list matches any spelling of a value, an allow list only the exact one."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import lru_cache
from json import JSONDecodeError
from typing import Annotated, Any

import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FiniteFloat,
    StringConstraints,
    model_validator,
)

from abrun.schema.arguments import WRAPPERS, Ambiguous, fold_name, parse, write
from abrun.tools.spec import ToolSpec


def as_list(value: object) -> object:
    """Lets a policy file give a single item without brackets."""
    return [value] if isinstance(value, str | int | float | dict) else value


def _scalars(value: object) -> object:
    values = as_list(value)
    if not isinstance(values, list | tuple) or not all(isinstance(v, str | int | float) for v in values):
        raise ValueError("give a list of strings, numbers or booleans")
    return values


def _one_name(name: str) -> str:
    if "," in name:
        raise ValueError(f'\'{name}\' is read as one name. Write a list: ["a", "b"]')
    if re.search(r"^\^|\$$|\||\(.*\)$", name):
        raise ValueError(f"'{name}' would match nothing. Write a name, or a glob such as delete_*")
    return name


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_one_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]
Values = Annotated[tuple[str | bool | int | float, ...], BeforeValidator(_scalars)]
Regexes = Annotated[tuple[str, ...], BeforeValidator(as_list)]

# The strings that lenient tools, pydantic's among them, take for booleans.
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on"), 1) | dict.fromkeys(
    ("false", "f", "no", "n", "off"), 0
)
_PARENT_FOLDER = re.compile(r"(?:^|[/\\])(?:\.|%2[eE]){2}(?:$|[/\\%])")


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: Names
    argument: Name
    """A key at any depth, or a dotted path of keys."""
    allow: Values | None = None
    allow_regex: Regexes | None = None
    deny: Values = ()
    deny_regex: Regexes = ()
    min: int | FiniteFloat | None = None
    max: int | FiniteFloat | None = None
    required: bool = False
    """Deny a call that leaves the argument out."""
    reason: str = ""

    @model_validator(mode="after")
    def _can_deny(self) -> "Rule":
        if not self.tool:
            raise ValueError("the rule names no tool")
        limits = (self.allow, self.allow_regex, self.min, self.max)
        if not (self.deny or self.deny_regex or self.required) and all(limit is None for limit in limits):
            raise ValueError("a rule needs allow, allow_regex, deny, deny_regex, min, max or required")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is greater than max")
        for pattern in (*self.deny_regex, *(self.allow_regex or ())):
            _regex(pattern, exact=True)
        return self

    @property
    def path(self) -> list[str]:
        return [fold_name(key) for key in self.argument.split(".")]

    def objection(self, spec: ToolSpec, arguments: dict[str, Any]) -> str | None:
        """Why these arguments break the rule, in words for the model. None if they don't."""
        aliases = {fold_name(wrong): fold_name(right) for wrong, right in spec.aliases.items()}
        given = _defaults(spec) | {key: value for key, value in arguments.items() if value is not None}
        if self.required and not (given.get(self.argument) or _is_given(given, self.argument.split("."))):
            return f"'{self.argument}' must be given"
        try:
            return next(filter(None, map(self._violation, _values_at(given, self.path, aliases))), None)
        except (Ambiguous, RecursionError):
            return f"'{self.argument}' can't be read"

    def is_in(self, arguments: dict[str, Any]) -> bool:
        """Whether `arguments` hold the rule's argument at all."""
        return next(_values_at(arguments, self.path, {}), None) is not None

    def _violation(self, value: object) -> str | None:
        if any(map(self._denies, _deny_candidates(value))) or not (
            isinstance(value, list) or self._allows(value)
        ):
            return f"'{self.argument}' may not be {write(value)[:80]}"
        if isinstance(value, list):
            return None
        if self.min is None and self.max is None:
            return None
        number = _number(value)
        if self.min is not None and (number is None or number < Decimal(str(self.min))):
            return f"'{self.argument}' must be a number of at least {self.min}"
        if self.max is not None and (number is None or number > Decimal(str(self.max))):
            return f"'{self.argument}' must be a number of at most {self.max}"
        return None

    def _denies(self, value: object) -> bool:
        if not (self.deny or self.deny_regex):
            return False
        text = _normalize(_text(value))
        spellings = {text, text and posixpath.normpath(re.sub(r"[/\\]+", "/", text))}
        number = _BOOLEANS.get(text, _number(text))
        for denied in self.deny:
            if isinstance(denied, str):
                pattern = _normalize(denied)
                if any(one == pattern or fnmatchcase(one, pattern) for one in spellings):
                    return True
                if not isinstance(value, str) and number is not None and number == _number(denied):
                    return True
            elif number == (int(denied) if isinstance(denied, bool) else _number(denied)):
                return True
        spellings.add(_text(value))
        return any(_regex(p, exact=False)(one.encode()) for p in self.deny_regex for one in spellings)

    def _allows(self, value: object) -> bool:
        if self.allow is None and self.allow_regex is None:
            return True
        if isinstance(value, dict):
            return False
        text = _text(value)
        for allowed in self.allow or ():
            if text == _text(allowed):
                return True
            if isinstance(allowed, str):
                if fnmatchcase(text, allowed) and not _PARENT_FOLDER.search(text):
                    return True
            elif _number(value) is not None and _number(value) == _number(allowed):
                return True
        return any(_regex(pattern, exact=True)(text.encode()) for pattern in self.allow_regex or ())


def _defaults(spec: ToolSpec) -> dict[str, Any]:
    """The schema's default values. Rules apply to them too, since an argument that is left out takes its default."""
    properties = spec.parameters.get("properties") if isinstance(spec.parameters, dict) else None
    if not isinstance(properties, dict):
        return {}
    return {
        key: one["default"] for key, one in properties.items() if isinstance(one, dict) and "default" in one
    }


def _is_given(value: object, keys: list[str]) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_given(item, keys) for item in value)
    if not keys:
        return value is not None
    return isinstance(value, dict) and _is_given(value.get(keys[0]), keys[1:])


def _values_at(
    value: object, path: list[str], aliases: dict[str, str], decode: bool = False
) -> Iterator[object]:
    """Every value at or under `path`, at any depth.

    A string that holds JSON is decoded and searched too, but only under the path or in a wrapper such as `arguments`.
    Elsewhere it is just another argument's text.
    """
    if not path and value is not None:
        yield value
    if isinstance(value, dict):
        for key, item in value.items():
            name = fold_name(key)
            if name == "".join(path):
                yield from _values_at(item, [], aliases, True)
            elif path and path[0] in (name, aliases.get(name)):
                yield from _values_at(item, path[1:], aliases, True)
            else:
                yield from _values_at(item, path, aliases, not path or name in WRAPPERS)
    elif isinstance(value, list):
        for item in value:
            yield from _values_at(item, path, aliases, decode)
    elif decode and isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        inner = None
        with suppress(JSONDecodeError):
            inner = parse(value)
        yield from _values_at(inner, path, aliases, True)


def _deny_candidates(value: object) -> list[object]:
    """What a deny list is compared with: a scalar, an object's keys, or an array joined as a command line."""
    if isinstance(value, list):
        return [" ".join(value)] if value and all(isinstance(item, str) for item in value) else []
    return list(value) if isinstance(value, dict) else [value]


def _text(value: object) -> str:
    return value if isinstance(value, str) else write(value)


def _normalize(text: str) -> str:
    """`text` without letter case, invisible characters and Unicode variants."""
    if not text.isascii():  # One character at a time: a long run of accents would take quadratic time.
        visible = (char for char in text if unicodedata.category(char) != "Cf")
        text = "".join(unicodedata.normalize("NFKD", char) for char in visible)
    return text.casefold().strip()


def _number(value: object) -> Decimal | None:
    try:
        number = Decimal(_text(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


@lru_cache(maxsize=1024)
def _regex(pattern: str, *, exact: bool) -> Callable[[bytes], object]:
    """RE2 takes linear time whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.case_sensitive = exact
    options.dot_nl = not exact
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"'{pattern}' is not an RE2 regular expression ({cause})") from None
    match: Callable[[bytes], object] = compiled.fullmatch if exact else compiled.search
    return match
