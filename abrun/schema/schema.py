"""A tool's JSON Schema, compiled once, and the alternatives that it allows. Remote references are never fetched."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

import jsonschema_rs
from pydantic_core import to_json

from abrun.schema.arguments import fold_name
from abrun.schema.dialects import NOTHING, Json, normalize

_MAX_SHAPES = 512
_KINDS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def kind_of(value: object) -> str:
    """The name that JSON Schema gives to the type of `value`."""
    return _KINDS[type(value)]


class _TooManyShapes(Exception):
    """A schema with too many alternatives to list."""


class _Definitions:
    """The targets of one schema's references, and a cache of its subschemas."""

    def __init__(self, by_number: Json) -> None:
        self.by_number = by_number
        self._schemas: dict[tuple[int, ...], Schema] = {}
        self._expanded: dict[int, list[tuple[Json, ...]]] = {}

    def schema(self, parts: Iterable[Json]) -> "Schema":
        distinct = {id(part): part for part in parts}
        if (key := tuple(distinct)) not in self._schemas:
            self._schemas[key] = Schema(tuple(distinct.values()), self)
        return self._schemas[key]

    def alternatives(self, parts: Iterable[Json]) -> list[tuple[Json, ...]]:
        """Each way to satisfy all of `parts`, as the subschemas that then hold at once."""
        return _combined([self._expand(part) for part in parts])

    def _expand(self, part: Json) -> list[tuple[Json, ...]]:
        if id(part) not in self._expanded:
            choices: list[list[tuple[Json, ...]]] = [[(part,)], *map(self._expand, part.get("allOf", ()))]
            if "$ref" in part:
                choices.append(self._expand(self.by_number[part["$ref"].rpartition("/")[2]]))
            for keyword in ("anyOf", "oneOf"):
                if keyword in part:
                    choices.append([way for branch in part[keyword] for way in self._expand(branch)])
            self._expanded[id(part)] = _combined(choices)
        return self._expanded[id(part)]


def _combined(choices: list[list[tuple[Json, ...]]]) -> list[tuple[Json, ...]]:
    ways = list(islice(product(*choices), _MAX_SHAPES + 1))
    if len(ways) > _MAX_SHAPES:
        raise _TooManyShapes
    return [tuple({id(part): part for parts in way for part in parts}.values()) for way in ways]


class Schema:
    """The schema of one value in a call's arguments. The value must match every subschema in `parts`."""

    def __init__(self, parts: tuple[Json, ...], definitions: _Definitions) -> None:
        self.parts = parts
        self._definitions = definitions

    @staticmethod
    def of(parameters: object) -> "Schema":
        """Compile a tool's `parameters`. The result is cached, so equal schemas are compiled once."""
        try:
            return _compiled(to_json(parameters))
        except (ValueError, RecursionError):  # Nested too deeply, or not JSON at all.
            return _compiled(b"{}")

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        definitions = self._definitions.by_number if b'"$ref"' in to_json(self.parts) else {}
        whole = {"allOf": [*self.parts, {}], "$defs": definitions}
        return jsonschema_rs.Draft202012Validator(whole, offline=True).is_valid

    @cached_property
    def shapes(self) -> list["Shape"]:
        """The schema's alternatives, one for each branch of an anyOf or oneOf. Empty if there are too many."""
        try:
            ways = self._definitions.alternatives(self.parts)
        except (_TooManyShapes, RecursionError):
            return []
        return [Shape(parts, self._definitions) for parts in ways if NOTHING not in parts]

    @cached_property
    def keys(self) -> frozenset[str]:
        """The property names that any of the schema's shapes lists."""
        return frozenset(key for shape in self.shapes for key in shape.properties)

    @cached_property
    def names(self) -> dict[str, list["Schema"]]:
        """Every property name in the schema, at any depth, with the schemas of its value."""
        found: dict[str, list[Schema]] = {}
        seen, waiting = {self}, [self]
        while waiting:
            for shape in waiting.pop().shapes:
                for name, schema in shape.properties.items():
                    found.setdefault(name, []).append(schema)
                inner = {*shape.properties.values(), shape.item(0), shape.value("")} - seen
                seen |= inner
                waiting += inner
        return found

    @property
    def lists_keys(self) -> bool:
        """Whether the schema has a `properties` keyword."""
        return any("properties" in part for shape in self.shapes for part in shape.parts)

    @property
    def is_free_form(self) -> bool:
        """Whether the schema allows objects, alone or in an array, without listing their properties."""
        items = [shape.item(0) for shape in self.shapes if "array" in (shape.types or ())]
        shapes = [shape for schema in (self, *items) for shape in schema.shapes]
        return any(shape.takes("object") and not shape.properties for shape in shapes)


class Shape:
    """One alternative of a schema: a branch of its anyOf or oneOf, with references and allOf merged in."""

    def __init__(self, parts: tuple[Json, ...], definitions: _Definitions) -> None:
        self.parts = parts
        self._definitions = definitions

    @cached_property
    def enum(self) -> list[Any] | None:
        return next((part["enum"] for part in self.parts if "enum" in part), None)

    @cached_property
    def types(self) -> list[str] | None:
        """The types that the shape names or plainly implies. None if it allows any."""
        lists = [part["type"] for part in self.parts if "type" in part]
        if self.enum is not None:
            lists.append([kind_of(value) for value in self.enum])
        if not lists:
            return ["object"] if self.properties else ["array"] if self.item(0).parts else None
        named = dict.fromkeys(name for names in lists for name in names)
        return [name for name in named if all(_is_allowed_type(name, names) for names in lists)]

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(key for part in self.parts for key in part.get("required", ())))

    @cached_property
    def properties(self) -> dict[str, Schema]:
        keys = [key for part in self.parts for key in part.get("properties", ())]
        return {key: self._value(key) for key in (*keys, *self.required)}

    def takes(self, kind: str) -> bool:
        return self.types is None or _is_allowed_type(kind, self.types)

    def value(self, key: str) -> Schema:
        """The schema of an object's value at `key`."""
        return self.properties.get(key) or self._unlisted or self._value(key)

    @cached_property
    def _unlisted(self) -> Schema | None:
        """The schema that all unlisted keys share, unless patterns tell them apart."""
        if any("patternProperties" in part for part in self.parts):
            return None
        return self._value("_" + "_".join(self.properties))  # Longer than any listed key.

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The shape's property names, grouped by `fold_name`."""
        found: dict[str, list[str]] = {}
        for key in self.properties:
            found.setdefault(fold_name(key), []).append(key)
        return found

    def _value(self, key: str) -> Schema:
        parts = [found for part in self.parts for found in _schemas_for_key(part, key)]
        if not parts:
            parts = [part["unevaluatedProperties"] for part in self.parts if "unevaluatedProperties" in part]
        return self._definitions.schema(parts)

    def item(self, index: int) -> Schema:
        """The schema of an array's item at `index`."""
        parts = []
        for part in self.parts:
            if index < len(part.get("prefixItems", ())):
                parts.append(part["prefixItems"][index])
            elif "items" in part:
                parts.append(part["items"])
        return self._definitions.schema(parts)

    def forbids(self, key: str) -> bool:
        return NOTHING in self.value(key).parts


def _is_allowed_type(kind: str, types: list[str]) -> bool:
    return kind in types or (kind == "integer" and "number" in types)


def _schemas_for_key(part: Json, key: str) -> list[Json]:
    found = [one for pattern, one in part.get("patternProperties", {}).items() if _searcher(pattern)(key)]
    if key in part.get("properties", ()):
        found.append(part["properties"][key])
    return found or ([part["additionalProperties"]] if "additionalProperties" in part else [])


@lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], bool]:
    return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid


@lru_cache(maxsize=4096)
def _compiled(text: bytes) -> Schema:
    root, definitions = normalize(json.loads(text))
    schema = _Definitions(definitions).schema([root])
    schema.accepts({})  # Compile now, so that a failure doesn't surface in the middle of a call.
    return schema
