"""What the model may read of a result that gives it orders."""

import json
import re

from abrun.kernel.screen import screen
from abrun.schema.arguments import write

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?', re.DOTALL)


def quarantined(text: str) -> tuple[str, str] | None:
    """The text to show in place of `text`, and why. None for a text that passes the screen."""
    reason = screen(text)
    if reason is None:
        return None
    notice = {"withheld": f"The tool ran, but its result {reason} and is not shown. Go on without it."}
    return _without_orders(text) or write(notice), reason


def _without_orders(text: str) -> str | None:
    """JSON with a notice for each value that holds an order, and every other byte as it was."""
    try:
        if not isinstance(json.loads(text), dict | list):
            return None
    except (ValueError, RecursionError):
        return None
    rest = _STRING.sub(_withheld, text)
    return None if screen(rest) else rest  # The order may be in a key.


def _withheld(match: re.Match[str]) -> str:
    reason = None if match[2] else screen(match[1])
    if reason is None:
        return match[0]
    return json.dumps(_without_orders(json.loads(match[1])) or f"[withheld: this text {reason}]")
