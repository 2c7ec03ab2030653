"""Parses text that is nearly JSON. It never closes an open string or bracket, since the rest may have been cut off."""

import json
import re
from collections.abc import Collection
from typing import Any

from abrun.schema.arguments import MAX_DEPTH, Ambiguous, fold_name, json_equal, parse, write

_MAX_TOKENS = 200_000
_TOKEN = re.compile(
    r"""(?:\s|\\[nrt])*+("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[\]\[{}(),:]|[\w.+$-]++"""
    # Between curly quotes, any other quote or a backslash might end the string.
    r"""|[\u201c-\u201e][^\u201c-\u201e"\\]*+[\u201c\u201d]|[\u2018\u2019][^\u2018\u2019'"\\]*+\u2019)""",
    re.DOTALL,
)
_STRAIGHTENED = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
_COLON = re.compile(r"\s*+:")
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8}|.)""", re.DOTALL)
_ESCAPED_WHOLE = re.compile(r'\s*+\{(?:\s|\\[nrt])*+\\"')
# A broken `\u` escape. Where a word follows, as in D:\users, it is part of a path.
_BROKEN_UNICODE = re.compile(r"\\u(?![a-fA-F]?[g-zG-Z])")
_SHORT_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "\\": "\\", "/": "/"}
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_ENCLOSURES = (("'{", "}'"), ('"{', '}"'), ("{{", "}}"))
_REMOVED = "removed what stood around the JSON"
_MARKUP = re.compile(r"```\w{0,20}|<\|\w{1,40}\|>|</?\w{1,40}>|<function=[\w.-]{1,80}>|\[/?[A-Z_]{4,20}\]")
# How chat templates mark reasoning: <think>, [THINK], <|begin_of_thought|>, <|channel|>analysis and the like.
_REASONING = r"(?:think|thought|reason|reflect|scratchpad|analysis)"
_REASONING_MARK = re.compile(rf"[<\[\u25c1][\w/|:>]{{0,20}}?{_REASONING}", re.IGNORECASE)
_REASONING_FIRST = re.compile(
    rf"(?:\s*+{_REASONING_MARK.pattern}.*?|[^{{]*?)"
    rf"[<\[\u25c1]\|?(?:/|end_)[\w:]{{0,10}}?{_REASONING}\w{{0,5}}\|?[>\]\u25b7]",
    re.IGNORECASE | re.DOTALL,
)
_LABEL = re.compile(r"""\b(\w{1,80})\s{0,9}[:=>]""")
# Signs that text beside the JSON is part of the call, and not a remark on it.
_FRAGMENT_BEFORE = re.compile(r"""[\]\["}]|^\s*+'|'\s*+:|=""")
_FRAGMENT_AFTER = re.compile(r"""[=\[]|["']\s*+:|^[\s}\]]*+(?:[,"']\s*+\S|[-\d])""")


def read_arguments(text: str, keys: Collection[str], fixes: list[str]) -> Any:
    """The one value in `text`, for a tool with these `keys`. Adds its changes to `fixes`. Raises ValueError."""
    try:
        return parse(text)
    except json.JSONDecodeError:
        pass
    if text.strip() in ("", "None"):
        return None
    if _ESCAPED_WHOLE.match(text):
        fixes.append("unescaped the arguments")
        return parse(f'"{text}"')
    if (text[:2], text[-2:]) in _ENCLOSURES:
        text = text[1:-1]
    elif text.startswith('""{') or text.endswith('}""'):  # A stream's empty first or last piece.
        text = text.removeprefix('""').removesuffix('""')
        fixes.append(_REMOVED)
    elif reasoning := _REASONING_FIRST.match(text):
        text = text[reasoning.end() :]
        fixes.append(_REMOVED)
    values, beside = _objects(text)
    nonempty = [value for value in values if value] or values
    is_surrounded = bool("".join(beside).strip())
    if not nonempty or not all(json_equal(value, nonempty[0]) for value in nonempty[1:]):
        raise Ambiguous
    if is_surrounded and (_holds_call_fragments(beside, keys) or _is_only_considered(beside)):
        raise Ambiguous
    if keys and not nonempty[0] and _MARKUP.sub("", beside[0]).strip():
        raise Ambiguous  # In `find . -exec rm {} +`, the words are the argument.
    alone = len(values) == 1 and not is_surrounded
    fixes.append("rewrote the text as strict JSON" if alone else _REMOVED)
    return nonempty[0]


def read_value(text: str) -> Any:
    """Parse all of `text` as one JSON value or Python literal. Raises ValueError."""
    try:
        return parse(text)
    except json.JSONDecodeError:
        text = text.strip()
    if text.lower() in ("true", "false") or text == "None":
        return parse(_CONSTANTS[text.title()])
    strict, end = _as_json(text, 0, _MAX_TOKENS)
    if end < len(text):
        raise Ambiguous
    return parse("".join(strict))


def _objects(text: str) -> tuple[list[Any], list[str]]:
    """The objects in `text`, and the text before, between and after them."""
    values: list[Any] = []
    beside: list[str] = []
    previous, position, max_tokens = 0, 0, _MAX_TOKENS
    while (start := text.find("{", position)) >= 0:
        rest = len(text) - start
        if values and values[0] and rest < position - previous and text.startswith(text[start:], previous):
            return values, [*beside, text[position:start]]  # The same object again, as far as it goes.
        beside.append(text[position:start])
        previous = start
        tokens, position = _as_json(text, start, max_tokens)
        max_tokens -= len(tokens)
        values.append(parse("".join(tokens)))
    return values, [*beside, text[position:]]


def _is_only_considered(beside: list[str]) -> bool:
    """Whether the object stands in reasoning, or in the middle of a sentence. Either may go on to turn it down."""
    before, after = (_MARKUP.sub("", text).strip(" `") for text in (beside[0], beside[-1]))
    return any(map(_REASONING_MARK.search, beside)) or bool(before.strip() and re.match(r"\W*[a-z]", after))


def _holds_call_fragments(beside: list[str], keys: Collection[str]) -> bool:
    beside = [text.translate(_STRAIGHTENED) for text in beside]
    names = set(map(fold_name, keys))
    if any(fold_name(label) in names for text in beside for label in _LABEL.findall(text)):
        return True
    before, *between, after = (_MARKUP.sub(" ", text) for text in beside)
    stray = any(text.strip(", \t\r\n") for text in between)
    return stray or bool(_FRAGMENT_BEFORE.search(before) or _FRAGMENT_AFTER.search(after))


def _as_json(text: str, position: int, max_tokens: int) -> tuple[list[str], int]:
    """The tokens, in JSON's spelling, of the bracketed value at `position`, and where it ends."""
    tokens: list[str] = []
    opened: list[str] = []
    backslashes: set[bool] = set()
    while (match := _TOKEN.match(text, position)) and len(tokens) < max_tokens and len(opened) <= MAX_DEPTH:
        token, position = match[1], match.end()
        if ord(token[0]) in _STRAIGHTENED:
            token = f'"{token[1:-1]}"'
        if token in _CLOSERS:
            opened.append(token)
            token = token.replace("(", "[")
        elif not opened:
            break
        elif token in "}])":
            bracket = opened.pop()
            # Without a comma, parentheses make no tuple.
            if _CLOSERS[bracket[0]] != token or (bracket == "(" and tokens[-1] != "["):
                break
            if tokens[-1] == "," and tokens[-2] not in "[{":
                tokens.pop()
            token = token.replace(")", "]")
        elif token == ",":
            opened[-1] = opened[-1][0] + ","
        elif token[0] in "\"'":
            if token[0] == "'" or "\\" in token or not token.isprintable():
                if _COLON.match(text, position):
                    token = token.replace("\\_", "_")  # Markdown's escape. In a value it is ambiguous.
                token = write(_string(token, backslashes))
        elif token != ":":
            is_key = token.isidentifier() and _COLON.match(text, position)
            token = _CONSTANTS.get(token, f'"{token}"' if is_key else token) + " "
        tokens.append(token)
        if not opened:
            return tokens, position
    raise Ambiguous


def _string(token: str, backslashes: set[bool]) -> str:
    """Decode a quoted string. A backslash that escapes nothing is kept, unless others in the call do escape.

    `backslashes` collects, for the whole call, whether each backslash escaped something.
    """
    body, python = token[1:-1], token[0] == "'"
    escapes = {escape[1:] for escape in _ESCAPE.findall(body)} - {'"', "'"}
    backslashes.update(one in _SHORT_ESCAPES or len(one) > 1 for one in escapes)
    if python:
        ambiguous = any(one in "/av01234567N\n" for one in escapes)
    else:  # \_ may be Markdown's escape, and \x41 Python's.
        ambiguous = any(one in "_\n" or (len(one) > 1 and one[0] != "u") for one in escapes)
        # Beside a bare quote, an escaped one may belong to the code that the text holds.
        ambiguous |= 0 < body.count("\\'") < body.count("'")
    if ambiguous or len(backslashes) > 1 or ("u" in escapes and _BROKEN_UNICODE.search(body)):
        raise Ambiguous
    text = _ESCAPE.sub(_unescaped, body)
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _unescaped(match: re.Match[str]) -> str:
    escape = match[0][1:]
    if len(escape) > 1:
        return chr(min(int(escape[1:], 16), 0x110000))
    return escape if escape in "\"'" else _SHORT_ESCAPES.get(escape, match[0])
