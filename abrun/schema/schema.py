"""A tool's JSON Schema, compiled once, and the shapes that a value may take under it. Nothing is fetched."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice, product
from typing import Any

import jsonschema_rs
from pydantic_core import to_json

from abrun.schema.arguments import folded
from abrun.schema.dialects import NOTHING, Json, restated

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
    return _KINDS[type(value)]


class _TooTangled(Exception):
    """A schema with too many alternatives to list."""


class _Document:
    def __init__(self, definitions: Json) -> None:
        self.definitions = definitions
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
                choices.append(self._expand(self.definitions[part["$ref"].rpartition("/")[2]]))
            for keyword in ("anyOf", "oneOf"):
                if keyword in part:
                    choices.append([way for branch in part[keyword] for way in self._expand(branch)])
            self._expanded[id(part)] = _combined(choices)
        return self._expanded[id(part)]


def _combined(choices: list[list[tuple[Json, ...]]]) -> list[tuple[Json, ...]]:
    ways = list(islice(product(*choices), _MAX_SHAPES + 1))
    if len(ways) > _MAX_SHAPES:
        raise _TooTangled
    return [tuple({id(part): part for parts in way for part in parts}.values()) for way in ways]


class Schema:
    """What one place in the arguments must fit: all of `parts`."""

    def __init__(self, parts: tuple[Json, ...], document: _Document) -> None:
        self.parts = parts
        self._document = document

    @staticmethod
    def of(parameters: object) -> "Schema":
        """Equal schemas share one compilation, whichever request or toolbox they came in."""
        try:
            return _compiled(to_json(parameters))
        except (ValueError, RecursionError):  # Nested past all use, or not JSON at all.
            return _compiled(b"{}")

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        definitions = self._document.definitions if b'"$ref"' in to_json(self.parts) else {}
        whole = {"allOf": [*self.parts, {}], "$defs": definitions}
        return jsonschema_rs.Draft202012Validator(whole, offline=True).is_valid

    @cached_property
    def shapes(self) -> list["Shape"]:
        """One for each branch of an anyOf or oneOf. Empty where they can't be listed."""
        try:
            ways = self._document.alternatives(self.parts)
        except (_TooTangled, RecursionError):
            return []
        return [Shape(parts, self._document) for parts in ways if NOTHING not in parts]

    @cached_property
    def keys(self) -> frozenset[str]:
        """The keys that any of its shapes lists."""
        return frozenset(key for shape in self.shapes for key in shape.properties)

    @cached_property
    def names(self) -> dict[str, list["Schema"]]:
        """Every key that is listed, at any depth, with its schemas."""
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
        """Whether it says which keys an object has."""
        return any("properties" in part for shape in self.shapes for part in shape.parts)

    @property
    def is_free_form(self) -> bool:
        """Whether it takes objects, alone or in an array, and doesn't say with which keys."""
        items = [shape.item(0) for shape in self.shapes if "array" in (shape.types or ())]
        shapes = [shape for schema in (self, *items) for shape in schema.shapes]
        return any(shape.takes("object") and not shape.properties for shape in shapes)


class Shape:
    """One alternative under a schema, with its references and allOf merged."""

    def __init__(self, parts: tuple[Json, ...], document: _Document) -> None:
        self.parts = parts
        self._document = document

    @cached_property
    def enum(self) -> list[Any] | None:
        return next((part["enum"] for part in self.parts if "enum" in part), None)

    @cached_property
    def types(self) -> list[str] | None:
        """The types that it names or plainly implies. None if it says nothing."""
        lists = [part["type"] for part in self.parts if "type" in part]
        if self.enum is not None:
            lists.append([kind_of(value) for value in self.enum])
        if not lists:
            return ["object"] if self.properties else ["array"] if self.item(0).parts else None
        named = dict.fromkeys(name for names in lists for name in names)
        return [name for name in named if all(_among(name, names) for names in lists)]

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(key for part in self.parts for key in part.get("required", ())))

    @cached_property
    def properties(self) -> dict[str, Schema]:
        keys = [key for part in self.parts for key in part.get("properties", ())]
        return {key: self._value(key) for key in (*keys, *self.required)}

    def takes(self, kind: str) -> bool:
        return self.types is None or _among(kind, self.types)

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
        """Its keys, by their folded form."""
        found: dict[str, list[str]] = {}
        for key in self.properties:
            found.setdefault(folded(key), []).append(key)
        return found

    def _value(self, key: str) -> Schema:
        parts = [found for part in self.parts for found in _for_key(part, key)]
        if not parts:
            parts = [part["unevaluatedProperties"] for part in self.parts if "unevaluatedProperties" in part]
        return self._document.schema(parts)

    def item(self, index: int) -> Schema:
        """The schema of an array's item at `index`."""
        parts = []
        for part in self.parts:
            if index < len(part.get("prefixItems", ())):
                parts.append(part["prefixItems"][index])
            elif "items" in part:
                parts.append(part["items"])
        return self._document.schema(parts)

    def forbids(self, key: str) -> bool:
        return NOTHING in self.value(key).parts


def _among(kind: str, types: list[str]) -> bool:
    return kind in types or (kind == "integer" and "number" in types)


def _for_key(part: Json, key: str) -> list[Json]:
    found = [one for pattern, one in part.get("patternProperties", {}).items() if _searcher(pattern)(key)]
    if key in part.get("properties", ()):
        found.append(part["properties"][key])
    return found or ([part["additionalProperties"]] if "additionalProperties" in part else [])


@lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], bool]:
    return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid


@lru_cache(maxsize=4096)
def _compiled(text: bytes) -> Schema:
    root, definitions = restated(json.loads(text))
    schema = _Document(definitions).schema([root])
    schema.accepts({})  # If it can't compile, let that show now and not in the middle of a call.
    return schema
