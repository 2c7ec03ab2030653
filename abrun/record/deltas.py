"""Storing a text as its difference from an earlier one, since each request repeats the history."""

import re

Part = str | int | list[int]
"""A new piece; the number of an earlier piece of the cassette; or the start and end of a run of the base's."""

# Only at a line's end or at a quote that JSON has not escaped, so that no secret lies across two pieces.
_JSON_CUT = re.compile(r'"(?<!\\")(?:\}|(?:content|output|text|tools)":)')
_TEXT_KEYS = ('"content":', '"output":', '"text":')
_NEXT_KEY = re.compile(r'"(?<!\\")(?:content|output|text|tools)":')
_LINE_CUT = re.compile(r"\n")


class DeltaText:
    """A text stored as changes to a base. Only a chain's newest text is kept whole, so that memory stays linear."""

    __slots__ = ("_base", "_parts", "_pieces")

    def __init__(self, base: "DeltaText | None", parts: list[str | slice]) -> None:
        self._base = base
        self._parts = parts
        self._pieces: list[str] | None = None

    def pieces(self) -> list[str]:
        chain, text = list[DeltaText](), self._base
        if self._pieces is None:
            while text and text._pieces is None:
                chain.append(text)
                text = text._base
            pieces = text.pieces() if text else []
            for link in (*reversed(chain), self):
                earlier, pieces = pieces, []
                for part in link._parts:
                    pieces += earlier[part] if isinstance(part, slice) else (part,)
            self._pieces = pieces
            if text:
                text._pieces = None
        return self._pieces

    def __str__(self) -> str:
        return "".join(self.pieces())

    def __contains__(self, phrase: object) -> bool:
        return any(str(phrase) in piece for piece in self.pieces())


class DeltaCodec:
    """The pieces of one cassette's texts, numbered in the order that they were first written."""

    def __init__(self) -> None:
        self._all: list[str] = []
        self._numbers: dict[str, int] = {}

    def decode(self, parts: list[Part], base: DeltaText | None) -> DeltaText:
        resolved: list[str | slice] = []
        for part in parts:
            if isinstance(part, str):
                self._numbers[part] = len(self._all)
                self._all.append(part)
                resolved.append(part)
            else:
                resolved.append(self._all[part] if isinstance(part, int) else slice(*map(int, part)))
        return DeltaText(base, resolved)

    def encode(self, text: str, base: DeltaText | None, lines: bool = False) -> list[Part]:
        """The parts that `decode` turns into `text`."""
        cut, old = _LINE_CUT if lines else _JSON_CUT, base.pieces() if base else []
        parts: list[Part] = []
        at = cursor = 0
        while at < len(text):
            start = cursor
            for piece in old[start:]:
                if not text.startswith(piece, at):
                    break
                at += len(piece)
                cursor += 1
            if cursor > start and at < len(text) and not cut.match(text, at):  # This text's piece is longer.
                cursor -= 1
                at -= len(old[cursor])
            if cursor > start:
                parts.append([start, cursor])
            if at < len(text):
                # Only a message's text is worth a piece of its own.
                found = (cut if lines or text.startswith(_TEXT_KEYS, at) else _NEXT_KEY).search(text, at + 1)
                piece = text[at : found.start() if found else None]
                number = self._numbers.get(piece)
                position = None if number is None else _position(old, piece, cursor)
                if position is None:
                    parts.append(piece if number is None else number)
                    at += len(piece)
                else:
                    cursor = position
        return parts


def _position(pieces: list[str], piece: str, cursor: int) -> int | None:
    ahead = pieces[cursor:]
    if piece in ahead:
        return cursor + ahead.index(piece)
    return pieces.index(piece) if piece in pieces else None
