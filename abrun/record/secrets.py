"""Keeping keys out of files and messages."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

_KEY_VARIABLE = re.compile(r"(API_?KEY|AUTH_TOKEN|ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN\w*|^HF_TOKEN)$")
# These names hold paths and ordinary words too, so the value must also look like a key.
_LIKELY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_LIKELY_VALUE = re.compile(r"(?![/~.])(?=.*\d)\S{16,}")
# Stand-ins for a key, such as EMPTY or "anything", would blank out ordinary words.
_PLACEHOLDER = re.compile(r".{0,7}|[A-Za-z]{8,11}")


class Redactor:
    """Blanks out the value of every key in the environment, since servers and tools echo them."""

    def __init__(self, variables: Iterable[str | None] = ()) -> None:
        self._keys: list[str] = []
        named = set(variables)
        for name, value in os.environ.items():
            likely = _LIKELY_VARIABLE.search(name) and _LIKELY_VALUE.fullmatch(value.strip())
            if likely or name in named or _KEY_VARIABLE.search(name):
                self.add(value.strip())

    def add(self, key: str) -> None:
        if not _PLACEHOLDER.fullmatch(key):
            # JSON may escape a slash, and JSON inside JSON escapes that again.
            spellings = {key.replace("/", slash) for slash in ("/", "\\/", "\\\\/", "\\\\\\/")}
            self._keys = sorted({*self._keys, *spellings}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "<KEY>")
        return text

    def json(self, value: Any) -> Any:
        return json.loads(self(json.dumps(value)))
