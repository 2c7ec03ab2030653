"""Keeping keys out of files and messages."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

_KEY_VARIABLE = re.compile(r"(_API_KEY|_AUTH_TOKEN|_ACCESS_KEY|_SESSION_TOKEN|_BEARER_TOKEN\w*|^HF_TOKEN)$")
_SHORTEST_KEY = 8  # Shorter ones are placeholders, such as EMPTY, and would blank out ordinary words.


class Redactor:
    """Blanks out the value of every key in the environment, since servers and tools echo them."""

    def __init__(self, variables: Iterable[str | None] = ()) -> None:
        names = {*filter(_KEY_VARIABLE.search, os.environ), *filter(None, variables)}
        values = {os.environ.get(name, "").strip() for name in names}
        self._keys = sorted((value for value in values if len(value) >= _SHORTEST_KEY), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "<KEY>")
        return text

    def json(self, value: Any) -> Any:
        return json.loads(self(json.dumps(value)))
