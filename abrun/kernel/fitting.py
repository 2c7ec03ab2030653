"""The one way, if there is one, to make a value fit its schema without losing or adding anything."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from abrun.kernel import names
from abrun.kernel.syntax import read_value
from abrun.schema.arguments import FRESH, MAX_DEPTH, WRAPPERS, folded, same
from abrun.schema.schema import Schema, Shape, kind_of
from abrun.tools.toolbox import Entry

_MAX_STEPS = 50_000
_MAX_STRAY_KEYS = 100
_WORD_BREAK = re.compile(r"(?<=[^\W\d])[ -](?=[^\W\d])")
_MINUTES_OR_MONTHS = re.compile(r"\d+ ?[mM]")
_NULLS = ("null", "None")
_THOUSANDS = re.compile(r"\s*-?\d{1,3}\.000\s*")


class NoSingleReading(Exception):
    """There are two ways to repair the call, or too many to try."""


class Fit(NamedTuple):
    value: Any
    fixes: tuple[str, ...] = ()


class Fitter:
    """Serves one call. A `path` is the keys and positions that lead to a value."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._steps = 0
        # Branches of a recursive anyOf meet the same value again. It is held so that its id stays its own.
        self._known: dict[tuple[int, int, str], tuple[Any, Fit | None]] = {}

    def fit(self, value: Any, schema: Schema, path: str = "", depth: int = 0) -> Fit | None:
        if schema.accepts(value) and (path or self._is_tidy(value)):
            return Fit(value)
        key = (id(value), id(schema), path)
        if key not in self._known:
            self._steps += len(schema.shapes)
            if self._steps > _MAX_STEPS or depth > MAX_DEPTH:
                raise NoSingleReading
            fits = [
                fit
                for shape in schema.shapes
                for fit in self._readings(value, shape, schema, path, depth)
                if fit and schema.accepts(fit.value)
            ]
            self._known[key] = value, _only(fits)
        return self._known[key][1]

    def _is_tidy(self, arguments: object) -> bool:
        """An open schema accepts keys that the tool should still not get."""
        return isinstance(arguments, dict) and arguments.keys().isdisjoint((FRESH, *self._entry.aliases))

    def _readings(
        self, value: Any, shape: Shape, schema: Schema, path: str, depth: int
    ) -> Iterator[Fit | None]:
        if isinstance(value, str):
            if shape.enum:
                yield from _enum_members(value, shape.enum, path)
            if decoded := _decoded(value, shape, path):
                yield _after(decoded, self.fit(decoded.value, schema, path, depth + 1))
        elif isinstance(value, list) and shape.takes("array"):
            yield self._array(value, shape, path, depth + 1)
        elif isinstance(value, dict) and shape.takes("object"):
            if not path and FRESH in value:
                value = {key: item for key, item in value.items() if key != FRESH}
            yield (fit := self._object(value, shape, schema, path, depth + 1))
            is_argument = fit and all(key in shape.properties for key in value)
            if not is_argument and (inner := self._unwrapped(value, shape, path)):
                yield _after(inner, self.fit(inner.value, schema, path, depth + 1))
        elif isinstance(value, dict) and path and shape.takes("array"):
            is_item = shape.item(0).accepts(value) or not shape.item(0).keys.isdisjoint(value)
            if not is_item and (inner := self._unwrapped(value, shape, path)):
                yield _after(inner, self.fit(inner.value, schema, path, depth + 1))

    def _array(self, value: list[Any], shape: Shape, path: str, depth: int) -> Fit | None:
        items, fixes = [], list[str]()
        for index, item in enumerate(value):
            fit = self.fit(item, shape.item(index), f"{path}[{index}]", depth)
            if fit is None:
                return None
            items.append(fit.value)
            fixes += fit.fixes
        return Fit(items, tuple(fixes))

    def _object(
        self, value: dict[str, Any], shape: Shape, schema: Schema, path: str, depth: int
    ) -> Fit | None:
        renames = self._renames(value, shape, schema, path)
        if renames is None:
            return None
        prefix = f"{path}." if path else ""
        items, fixes = {}, [f"renamed '{prefix}{old}' to '{new}'" for old, new in renames.items()]
        for old, item in value.items():
            key = renames.get(old, old)
            inner = shape.value(key)
            if key in shape.properties and key not in shape.required and _is_unwanted_null(item, inner):
                fixes.append(f"left out the null '{prefix}{key}'")
            elif fit := self.fit(item, inner, prefix + key or ".", depth):
                items[key] = fit.value
                fixes += fit.fixes
            else:
                return None
        return Fit(items, tuple(fixes))

    def _renames(
        self, value: dict[str, Any], shape: Shape, schema: Schema, path: str
    ) -> dict[str, str] | None:
        """The right name for each wrong key. None if a key has two, or two values have one."""
        # A key that another branch lists is no mistake: renaming it would choose the branch.
        strays = [key for key in value if key not in schema.keys]
        if not strays or len(strays) > _MAX_STRAY_KEYS:
            return {}
        renames: dict[str, str] = {}
        for key in strays:
            if len(found := self._respelt(key, shape, path)) > 1:
                return None
            if found:
                renames[key] = found.pop()
        filled = {renames.get(key, key): item for key, item in value.items()}
        for key in strays:
            if key not in renames and (related := self._related(key, shape, filled, path)):
                renames[key] = related
        merged: dict[str, Any] = {}
        for key, item in value.items():
            first = merged.setdefault(renames.get(key, key), item)
            if first is not item and not same(first, item):
                return None
        return renames

    def _respelt(self, key: str, shape: Shape, path: str) -> set[str]:
        """The arguments that `key` is a declared alias of, or spells in another case."""
        aliases = {} if path else self._entry.aliases
        if key in aliases:
            return {aliases[key]}
        # Where the schema describes further keys, this one may be meant as it is.
        is_welcome = any(shape.value(key).parts) and not shape.forbids(key)
        spelling = folded(key)
        listed = shape.required if is_welcome else shape.properties
        found = {name for name in listed if folded(name) == spelling and not names.is_other_flag(key, name)}
        return found or {right for wrong, right in aliases.items() if folded(wrong) == spelling}

    def _related(self, key: str, shape: Shape, filled: dict[str, Any], path: str) -> str | None:
        """The one missing argument that `key` is another name for."""
        if len(key) > names.MAX_NAME:
            return None
        self._steps += len(shape.properties) // 4
        context = names.words(path[-names.MAX_NAME :] or self._entry.spec.name)
        destructive = self._entry.spec.effect == "destructive"
        value = filled[key]
        listed = [name for name in shape.properties if not names.is_other_flag(key, name)]
        close = [
            n for n in listed if names.is_longer_form(key, n, context) or names.is_singular(key, n, value)
        ]
        parts = [name for name in listed if names.is_part(key, name)]
        synonyms = [name for name in listed if names.is_synonym(key, name)]
        candidates = list(dict.fromkeys(close + parts + synonyms))
        missing = [name for name in candidates if name not in filled]
        taken = [name for name in candidates if name in filled]
        if len(missing) != 1 or (destructive and taken) or any(same(filled[n], value) for n in taken):
            return None
        name = missing[0]
        if not names.keeps_its_meaning(value, key, name, shape.properties):
            return None
        if name in close or (name in synonyms and not destructive):
            return name if name in shape.required or shape.forbids(key) else None
        return name if name in shape.required and names.is_shorter_form(key, name) else None

    def _unwrapped(self, value: dict[str, Any], shape: Shape, path: str) -> Fit | None:
        """What `{"arguments": ...}` holds, with or without the tool's name beside it."""
        tool = self._entry.spec.name
        labels = () if path else (("name", tool), ("tool", tool), ("type", "function"))
        keys = [key for key, item in value.items() if (key, item) not in labels]
        if len(keys) != 1:
            return None
        key, inner = keys[0], value[keys[0]]
        dropped = value.keys() - {key} - (inner.keys() if isinstance(inner, dict) else set())
        if not dropped.isdisjoint(shape.properties):
            return None  # What looks like a label may be the argument of that name.
        # A key that the tool's name ends in, as `report` for `file_report`, says nothing new.
        own = [path.rpartition(".")[2]] if path else [tool, *names.words(tool)[1:][-1:]]
        if folded(key) not in WRAPPERS and folded(key) not in map(folded, own):
            return None
        if key in shape.properties and shape.properties[key].accepts(inner):
            return None
        if not path and inner in (None, "", []) and (key in ("", "arguments") or not shape.properties):
            inner = {}
        is_content = isinstance(inner, dict | str) or (isinstance(inner, list) and not shape.takes("object"))
        return Fit(inner, (f"unwrapped '{key}'",)) if is_content else None


def _is_unwanted_null(value: object, schema: Schema) -> bool:
    """Null, or its name where no text is taken, for an argument that can't be null."""
    if value is not None and (value not in _NULLS or any(shape.takes("string") for shape in schema.shapes)):
        return False
    return not schema.accepts(None) and (value is None or not schema.accepts(value))


def _only(fits: list[Fit]) -> Fit | None:
    if len(fits) > 1 and any(not same(fit.value, fits[0].value) for fit in fits[1:]):
        raise NoSingleReading
    return fits[0] if fits else None


def _after(first: Fit, second: Fit | None) -> Fit | None:
    return second and Fit(second.value, first.fixes + second.fixes)


def _enum_members(text: str, members: list[Any], path: str) -> Iterator[Fit]:
    spelling = _enum_spelling(text)
    for member in members:
        if isinstance(member, str) and _enum_spelling(member) == spelling:
            yield Fit(member, (f"respelt '{path}' as '{member}'",))


def _enum_spelling(text: str) -> str:
    """Only a break between two words is a separator: `A-` is not `A`, and `-1` is not `1`."""
    text = text.strip()
    return text if _MINUTES_OR_MONTHS.fullmatch(text) else _WORD_BREAK.sub("_", text.casefold())


def _decoded(text: str, shape: Shape, path: str) -> Fit | None:
    """The value that `text` spells, if the schema asks for one of its type and not for text."""
    if shape.types is None or ("string" in shape.types and shape.enum is None):
        return None
    value: Any = text
    try:
        while isinstance(value, str):
            value = read_value(value)
    except ValueError:
        return None
    if isinstance(value, float) and not shape.takes("number"):
        # In much of the world, 1.000 is a thousand.
        if not value.is_integer() or _THOUSANDS.fullmatch(text):
            return None
        value = int(Decimal(repr(value)))
    if isinstance(value, Decimal) or not shape.takes(kind_of(value)):
        return None
    return Fit(value, (f"decoded '{path}' from a string" if path else "decoded the arguments from a string",))
