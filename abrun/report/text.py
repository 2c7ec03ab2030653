"""Keeping text from users, models and tools as text."""

import re

# Controls but tab and newline, what UTF-8 or XML cannot hold, and marks that reorder what a reader sees.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
CODE_MARK = "\ufdd0"
"""Unicode keeps this character for a program's own use."""


def printable(text: str) -> str:
    """`text` with whatever a terminal would act on spelt out as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def sentences(*parts: str) -> str:
    """Those that are not empty, as one paragraph."""
    return " ".join(filter(None, parts))


def clipped(text: str, most: int | None) -> str:
    if most is None or len(text) <= most + 40:  # The note itself takes as much.
        return text
    return f"{text[:most]} [{len(text) - most:,} more characters left out]"


def code(name: str) -> str:
    """A name, set apart within a sentence. Backticks would do, but then a user's text could not hold one."""
    return f"{CODE_MARK}{name.replace(CODE_MARK, '')}{CODE_MARK}"


def uncoded(text: str) -> str:
    """For a table's cell, in which no name is set apart."""
    return text.replace(CODE_MARK, "")


def backticked(text: str) -> str:
    return text.replace(CODE_MARK, "`")
