"""Converts a value to match its schema, if exactly one conversion does so without losing or adding anything."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from abrun.kernel.keys import CannotRepair, renames, unflattened
from abrun.kernel.syntax import read_value
from abrun.schema.arguments import FRESH, MAX_DEPTH, WRAPPERS, fold_name, json_equal
from abrun.schema.schema import Schema, Shape, kind_of
from abrun.tools.toolbox import CompiledTool

_MAX_STEPS = 50_000
_WORD_BREAK = re.compile(r"(?<=[^\W\d])[ -](?=[^\W\d])")
# Units whose case matters: minutes or months, milli or mega, bits or bytes.
_CASED_UNIT = re.compile(r"\d+ ?[mM]|[mM](?:Wh?|V|J|Pa|Hz)|[KMGT]b(?:ps|/s)?")
_NULLS = ("null", "None")
_AMBIGUOUS_NUMBER = re.compile(r"\s*-?(?:\d{1,3}\.000|\d+\.00)\s*")
# A text that may be several items, as "a, b" and "ls -l" are, or that may stand for none or all of them.
_NOT_ONE_ITEM = re.compile(
    r"""[\s,;|"'\[\](){}<>\u3001\uff0c\uff1b]|%2c|:/(?!/)|^(?:|\*|all|any|none|null|nil|n/a|undefined)$""",
    re.IGNORECASE,
)


class Coerced(NamedTuple):
    """A value that matches its schema, and the changes that made it so, in words."""

    value: Any
    fixes: tuple[str, ...] = ()


class Coercer:
    """Converts the arguments of one call. A `path`, such as `items[0].sku`, says where a value is in them."""

    def __init__(self, entry: CompiledTool) -> None:
        self._entry = entry
        self._steps = 0
        # Branches of a recursive anyOf meet the same value again. The value is kept so that its id isn't reused.
        self._memo: dict[tuple[int, int, str], tuple[Any, Coerced | None]] = {}

    def coerce(self, value: Any, schema: Schema, path: str = "", depth: int = 0) -> Coerced | None:
        """None if no conversion matches `schema`. Raises CannotRepair if several do."""
        if schema.accepts(value) and (path or self._has_no_special_keys(value)):
            return Coerced(value)
        key = (id(value), id(schema), path)
        if key not in self._memo:
            self._steps += len(schema.shapes)
            if self._steps > _MAX_STEPS or depth > MAX_DEPTH:
                raise CannotRepair
            candidates = [
                found
                for shape in schema.shapes
                for found in self._candidates(value, shape, schema, path, depth)
                if found and schema.accepts(found.value)
            ]
            if not candidates and path and not path.endswith("]"):  # [1, 2] may be [[1, 2]] or [[1], [2]].
                candidates = [
                    found
                    for found in self._list_changes(value, schema, path, depth + 1)
                    if schema.accepts(found.value)
                ]
            self._memo[key] = value, _unique(candidates)
        return self._memo[key][1]

    def _has_no_special_keys(self, arguments: object) -> bool:
        """A schema that allows extra keys accepts aliases and `_fak_fresh`, which the tool should not get."""
        return isinstance(arguments, dict) and arguments.keys().isdisjoint((FRESH, *self._entry.aliases))

    def _candidates(
        self, value: Any, shape: Shape, schema: Schema, path: str, depth: int
    ) -> Iterator[Coerced | None]:
        """Each conversion of `value` that may match `shape`."""
        if isinstance(value, str):
            if shape.enum:
                yield from _enum_members(value, shape.enum, path)
            if decoded := _decoded(value, shape, path):
                yield _chain(decoded, self.coerce(decoded.value, schema, path, depth + 1))
        elif isinstance(value, list) and shape.takes("array"):
            yield self._array(value, shape, path, depth + 1)
        elif isinstance(value, dict) and shape.takes("object"):
            if not path and FRESH in value:
                value = {key: item for key, item in value.items() if key != FRESH}
            yield (found := self._object(value, shape, schema, path, depth + 1))
            is_argument = found and all(key in shape.properties for key in value)
            if not is_argument and (inner := self._unwrapped(value, shape, path)):
                yield _chain(inner, self.coerce(inner.value, schema, path, depth + 1))
        elif isinstance(value, dict) and path and shape.takes("array"):
            item = shape.item(0)
            is_item = not item.keys.isdisjoint(value) if item.keys else item.accepts(value)
            if not is_item and (inner := self._unwrapped(value, shape, path)):
                yield _chain(inner, self.coerce(inner.value, schema, path, depth + 1))

    def _list_changes(self, value: Any, schema: Schema, path: str, depth: int) -> Iterator[Coerced]:
        """Take a value out of a list of one, or put a lone value in a list."""
        lists = [shape for shape in schema.shapes if shape.takes("array")]
        if isinstance(value, list):
            if len(value) == 1 and isinstance(value[0], list) == bool(lists):
                found = self.coerce(value[0], schema, f"{path}[0]", depth)
                if found and found.value not in (None, [], {}):
                    yield Coerced(found.value, (f"took '{path}' out of a list of one", *found.fixes))
            return
        if any(shape.takes(kind_of(value)) for shape in schema.shapes):
            return  # The type is right, so the value broke a limit, which a list would only hide.
        for shape in lists:
            found = self.coerce(value, shape.item(0), f"{path}[0]", depth)
            if found and _is_one_item(found.value, shape):
                yield Coerced([found.value], (f"put '{path}' in a list", *found.fixes))

    def _array(self, value: list[Any], shape: Shape, path: str, depth: int) -> Coerced | None:
        items, fixes = [], list[str]()
        for index, item in enumerate(value):
            found = self.coerce(item, shape.item(index), f"{path}[{index}]", depth)
            if found is None:
                return None
            items.append(found.value)
            fixes += found.fixes
        return Coerced(items, tuple(fixes))

    def _object(
        self, value: dict[str, Any], shape: Shape, schema: Schema, path: str, depth: int
    ) -> Coerced | None:
        prefix = f"{path}." if path else ""
        fixes = []
        if nested := unflattened(value, shape, schema):
            fixes += [f"nested '{prefix}{key}'" for key in value if key not in nested]
            value = nested
        right = renames(value, shape, schema, {} if path else self._entry.aliases)
        if right is None or any(
            key not in right and shape.forbids(key) for key in value if key not in shape.properties
        ):
            return None
        fixes += [f"renamed '{prefix}{old}' to '{new}'" for old, new in right.items()]
        items = {}
        for old, item in value.items():
            key = right.get(old, old)
            inner = shape.value(key)
            # To a write, null may mean "clear this", and without its filter a delete takes everything.
            may_drop = self._entry.reads and key in shape.properties and key not in shape.required
            if may_drop and _is_unwanted_null(item, inner):
                fixes.append(f"left out the null '{prefix}{key}'")
            elif found := self.coerce(item, inner, prefix + key or ".", depth):
                items[key] = found.value
                fixes += found.fixes
            else:
                return None
        return Coerced(items, tuple(fixes))

    def _unwrapped(self, value: dict[str, Any], shape: Shape, path: str) -> Coerced | None:
        """The content of a wrapper such as `{"arguments": ...}`, with or without the tool's name beside it."""
        tool = self._entry.spec.name
        labels = () if path else (("name", tool), ("tool", tool), ("type", "function"))
        keys = [key for key, item in value.items() if (key, item) not in labels]
        if len(keys) != 1:
            return None
        key, inner = keys[0], value[keys[0]]
        dropped = value.keys() - {key} - (inner.keys() if isinstance(inner, dict) else set())
        if not dropped.isdisjoint(shape.properties):
            return None  # What looks like a label may be the argument of that name.
        if not shape.takes("object") and (key == "item" or (key == "items" and isinstance(inner, list))):
            return Coerced(inner, (f"unwrapped '{key}'",)) if inner is not None else None
        if fold_name(key) not in WRAPPERS and fold_name(key) != fold_name(path.rpartition(".")[2] or tool):
            return None
        if key in shape.properties and shape.properties[key].accepts(inner):
            return None
        if not path and inner in (None, "", []) and (key in ("", "arguments") or not shape.properties):
            inner = {}
        is_content = isinstance(inner, dict | str) or (isinstance(inner, list) and not shape.takes("object"))
        return Coerced(inner, (f"unwrapped '{key}'",)) if is_content else None


def _is_one_item(value: object, array: Shape) -> bool:
    """Whether `value` is surely a single item of `array`, and not the whole list in another form."""
    item = array.item(0)
    if value is None or isinstance(value, list) or any("prefixItems" in part for part in array.parts):
        return False
    if isinstance(value, dict):
        # Any other object may be the list itself, in a wrapper or by its positions.
        is_wrapper = len(value) == 1 and all(
            fold_name(key) in (*WRAPPERS, "item", "items") and isinstance(inner, list)
            for key, inner in value.items()
        )
        return bool(value) and value.keys() <= item.keys and not is_wrapper
    if any(value in (shape.enum or ()) for shape in item.shapes):
        return True
    if isinstance(value, str):
        return not _NOT_ONE_ITEM.search(value)
    return any(shape.types for shape in item.shapes)


def _is_unwanted_null(value: object, schema: Schema) -> bool:
    """Whether `value` is null, or the word "null" where no string is allowed, and the schema rejects it."""
    if value is not None and (value not in _NULLS or any(shape.takes("string") for shape in schema.shapes)):
        return False
    return not schema.accepts(None) and (value is None or not schema.accepts(value))


def _unique(candidates: list[Coerced]) -> Coerced | None:
    if len(candidates) > 1 and any(
        not json_equal(found.value, candidates[0].value) for found in candidates[1:]
    ):
        raise CannotRepair
    return candidates[0] if candidates else None


def _chain(first: Coerced, second: Coerced | None) -> Coerced | None:
    return second and Coerced(second.value, first.fixes + second.fixes)


def _enum_members(text: str, members: list[Any], path: str) -> Iterator[Coerced]:
    text, spelling = text.strip(), _enum_spelling(text)
    alike = [member for member in members if isinstance(member, str) and _enum_spelling(member) == spelling]
    if any(map(_CASED_UNIT.fullmatch, (text, *alike))):
        alike = [member for member in alike if member == text]
    for member in alike:
        yield Coerced(member, (f"respelt '{path}' as '{member}'",))


def _enum_spelling(text: str) -> str:
    """`text` without case, and with `_` between words. Other dashes stay: `A-` is not `A`, and `-1` is not `1`."""
    return _WORD_BREAK.sub("_", text.strip().casefold())


def _decoded(text: str, shape: Shape, path: str) -> Coerced | None:
    """The value in a string such as "5" or "[1]", if `shape` wants that type and not a string."""
    if shape.types is None or ("string" in shape.types and shape.enum is None):
        return None
    value: Any = text
    try:
        while isinstance(value, str):
            value = read_value(value)
    except ValueError:
        return None
    if isinstance(value, float) and not shape.takes("number"):
        # In much of the world, 1.000 is a thousand. And 12.00 is money, where an integer is cents.
        if not value.is_integer() or _AMBIGUOUS_NUMBER.fullmatch(text):
            return None
        value = int(Decimal(repr(value)))
    if isinstance(value, Decimal) or not shape.takes(kind_of(value)):
        return None
    return Coerced(
        value, (f"decoded '{path}' from a string" if path else "decoded the arguments from a string",)
    )
