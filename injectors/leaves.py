"""Changing one value deep in a JSON result."""

import json
from collections.abc import Iterator
from typing import Any


class Document:
    """Raises ValueError for a result that is not JSON."""

    def __init__(self, text: str) -> None:
        try:
            self._holder = [json.loads(text)]
        except RecursionError:
            raise ValueError("nested too deeply") from None

    @property
    def root(self) -> Any:
        return self._holder[0]

    def leaves(self, *kinds: type) -> Iterator[tuple[Any, Any]]:
        """Each value of one of these exact types, as its container and its key there."""
        containers: list[Any] = [self._holder]
        for container in containers:
            for key, value in container.items() if isinstance(container, dict) else enumerate(container):
                if isinstance(value, dict | list):
                    containers.append(value)
                elif type(value) in kinds:
                    yield container, key

    def text(self) -> str:
        return dump(self.root)


def dump(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair stays an escape.
