"""A tool's JSON Schema, compiled once. Nothing is ever fetched."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs
from pydantic_core import to_json


class Schema:
    def __init__(self, source: Any) -> None:
        self.source = source
        try:
            self.validator = jsonschema_rs.validator_for(source, offline=True, validate_formats=False)
        except ValueError:
            self.validator = jsonschema_rs.validator_for({})

    @staticmethod
    def of(parameters: object) -> "Schema":
        return _compiled(to_json(parameters or {}))

    def problems(self, arguments: Any) -> Iterator[str]:
        return (error.message for error in self.validator.iter_errors(arguments))


@lru_cache(maxsize=2048)
def _compiled(text: bytes) -> Schema:
    return Schema(json.loads(text))
