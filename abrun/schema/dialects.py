"""Rewrites the schemas that tools really publish, of any draft, as JSON Schema 2020-12.

A keyword that can't be used, such as a remote `$ref` or a pattern that does not compile, is left out. The rest of its
schema still applies.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

Json = dict[str, Any]
NOTHING: Json = {"not": {}}
"""The schema that no value matches."""
BOUNDS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
)
SIZES = (
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
)
_ONE_SCHEMA = ("items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames")
_CONDITIONS = ("not", "if", "then", "else", "contains")
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")} | {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
}
# Lookaround takes quadratic time, so a pattern that uses it is not applied to longer strings.
_MAX_LOOKAROUND_TEXT = 1_000
_MAX_REFERENCES = 5_000
_LINEAR = jsonschema_rs.RegexOptions()


def normalize(source: object) -> tuple[Json, Json]:
    """The rewritten schema, and its definitions. Every reference in them has the form `#/$defs/NUMBER`."""
    normalizer = _Normalizer(source)
    root = normalizer.schema(source, source)
    while normalizer.waiting:
        number, target, scope = normalizer.waiting.pop()
        normalizer.definitions[number] = normalizer.schema(target, scope)
    return root, normalizer.definitions


class _Normalizer:
    def __init__(self, root: object) -> None:
        self.definitions: Json = {}
        self.waiting: list[tuple[str, object, object]] = []
        self._root = root
        self._numbers: dict[int, str] = {}
        self._named: dict[str, object] | None = None
        dialect = root.get("$schema") if isinstance(root, dict) else None
        self._ref_hides_siblings = bool(re.search("draft-0[3-7]", str(dialect)))

    def schema(self, source: object, scope: object) -> Json:
        if not isinstance(source, dict):
            return NOTHING if source is False else {}
        if isinstance(source.get("$id"), str) and not source["$id"].startswith("#"):
            scope = source
        new = dict(self._reference(source, scope))
        if not (self._ref_hides_siblings and "$ref" in source):
            source = _modern_keywords(source)
            new |= _assertions(source) | dict(self._subschemas(source, scope))
            _add_pattern(new, source.get("pattern"))
        return {"anyOf": [new, {"type": "null"}]} if source.get("nullable") is True else new

    def _subschemas(self, source: Json, scope: object) -> Iterator[tuple[str, Any]]:
        patterns = source.get("patternProperties")
        if isinstance(patterns, dict) and not all(_compiles({"pattern": one}) for one in patterns):
            unusable = ("patternProperties", "additionalProperties", "unevaluatedProperties")
            source = {keyword: value for keyword, value in source.items() if keyword not in unusable}
        for keyword, value in source.items():
            if keyword in (*_ONE_SCHEMA, *_CONDITIONS) and isinstance(value, dict | bool):
                inner = self.schema(value, scope)
                if inner or value in ({}, True) or keyword not in ("not", "if"):
                    yield keyword, inner
            elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems") and isinstance(value, list) and value:
                branches = [self.schema(one, scope) for one in value]
                # Once a keyword such as `format` is left out, a value may match two branches of a oneOf.
                overlap = keyword == "oneOf" and ({} in branches or len(set(map(str, branches))) < len(value))
                yield "anyOf" if overlap and "anyOf" not in source else keyword, branches
            elif keyword in ("properties", "patternProperties", "dependentSchemas") and isinstance(
                value, dict
            ):
                yield keyword, {name: self.schema(one, scope) for name, one in value.items()}

    def _reference(self, source: Json, scope: object) -> Iterator[tuple[str, str]]:
        address = source.get("$ref") or source.get("$dynamicRef") or source.get("$recursiveRef")
        if not isinstance(address, str) or len(self._numbers) >= _MAX_REFERENCES:
            return
        base, _, fragment = address.partition("#")
        for document in (self._by_name(base),) if base else (scope, self._root):
            is_anchor = fragment and not fragment.startswith("/")
            target = (
                self._by_name(f"#{fragment}") if is_anchor and document else _at_pointer(document, fragment)
            )
            if isinstance(target, dict | bool):
                if id(target) not in self._numbers:
                    self._numbers[id(target)] = str(len(self._numbers))
                    self.waiting.append((self._numbers[id(target)], target, document))
                yield "$ref", f"#/$defs/{self._numbers[id(target)]}"
                return

    def _by_name(self, name: str) -> object:
        if self._named is None:
            self._named = dict(_names_in(self._root))
        return self._named.get(name)


def _names_in(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for keyword, mark in (("id", ""), ("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
            if isinstance(name := value.get(keyword), str):
                yield mark + name.rstrip("#"), value
                yield mark + name.rstrip("#").rpartition("/")[2], value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _names_in(inner)


def _at_pointer(value: Any, pointer: str) -> object:
    try:
        for part in unquote(pointer).split("/")[1:]:
            value = value[
                int(part) if isinstance(value, list) else part.replace("~1", "/").replace("~0", "~")
            ]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def _modern_keywords(source: Json) -> Json:
    """`source` with the keywords of drafts 4 to 7 replaced by those of 2020-12."""
    source = dict(source)
    if isinstance(source.get("items"), list):
        source["prefixItems"], source["items"] = source["items"], source.get("additionalItems")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if source.get(exclusive) is True:
            source[exclusive] = source.pop(bound, None)
    if isinstance(needs := source.get("dependencies"), dict):
        source["dependentRequired"] = {key: one for key, one in needs.items() if isinstance(one, list)}
        source["dependentSchemas"] = {key: one for key, one in needs.items() if not isinstance(one, list)}
    return source


def _assertions(source: Json) -> Json:
    """The usable keywords of `source` that constrain a value and hold no subschema."""
    new = {key: source[key] for key in (*BOUNDS, *SIZES, "dependentRequired") if key in source}
    if new and not _compiles(new):
        new = {keyword: value for keyword, value in new.items() if _compiles({keyword: value})}
    if isinstance(source.get("required"), list):
        new["required"] = list(dict.fromkeys(key for key in source["required"] if isinstance(key, str)))
    if isinstance(source.get("enum"), list):
        new["enum"] = source["enum"]
    if "const" in source:
        new["enum"] = [source["const"]]
    named = source.get("type")
    types = [_TYPES.get(str(name).lower()) for name in (named if isinstance(named, list) else [named])]
    if types and all(types):
        new["type"] = list(dict.fromkeys(types))
    return new


def _add_pattern(schema: Json, pattern: object) -> None:
    check = {"pattern": pattern}
    if pattern is None:
        return
    if _compiles(check, _LINEAR):
        schema.update(check)
    elif _compiles(check):
        schema.setdefault("allOf", []).append({"if": {"maxLength": _MAX_LOOKAROUND_TEXT}, "then": check})


def _compiles(schema: Json, engine: jsonschema_rs.RegexOptions | None = None) -> bool:
    try:
        jsonschema_rs.Draft202012Validator(schema, offline=True, pattern_options=engine)
    except ValueError:
        return False
    return True
