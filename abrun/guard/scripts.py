"""The calls inside Codex's `exec`, whose input is JavaScript that reaches tools through the object `tools`.

What a program will call can't be known in general. So only a small, plain part of the language is read, in which
nothing can reach a tool but a direct call with literal arguments.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec
from abrun.wires.document import dump

EXEC = "exec"
HOW_TO_WRITE = (
    "Write only direct calls with literal arguments, such as:"
    ' const r = await tools.NAME({key: "value"}); text(r);'
)
_TOKEN = re.compile(
    r"""[ \t\r\n]+ | //[^\r\n\u2028\u2029]*
    | ( "(?:[^"\\\r\n]|\\.)*+" | '(?:[^'\\\r\n]|\\.)*+' | `(?:[^`\\$\r]|\$(?!\{)|\\.)*+`
      | [A-Za-z_$][A-Za-z0-9_$]* | -?[0-9]+(?:\.[0-9]+)? | => | . )""",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "\n": ""}
_GLOBALS = {"await", "text", "image", "notify", "exit", "store", "load", "JSON", "Promise", "String"}
_GLOBALS |= {"true", "false", "null", "undefined"}
# Each of these leads to `Function`, which runs a string.
_WAYS_OUT = re.compile(r"constructor|prototype|caller|__\w+__")
_DECLARATION = re.compile(
    r"^declare const tools: \{ (\w+)\((\w+)\??: (.*?)\): Promise", re.MULTILINE | re.DOTALL
)
_FIELD = re.compile(r"^ *(\w+)\??: ", re.MULTILINE)


def declared_in(description: str) -> Iterator[ToolSpec]:
    """The tools that `exec`'s description declares, each with the names of its arguments."""
    for name, parameter, kind in _DECLARATION.findall(description):
        keys = _FIELD.findall(kind) if kind.startswith("{") else [parameter] if kind == "string" else []
        yield ToolSpec(
            name, "", {"type": "object", "properties": {key: {} for key in keys}} if keys else None
        )


def calls_in(script: str) -> list[Call] | None:
    """Every call that the script can make, or None where that can't be told."""
    with suppress(ValueError, IndexError, RecursionError):
        return list(_calls(deque(filter(None, _TOKEN.findall(script)))))
    return None


def _calls(tokens: deque[str]) -> Iterator[Call]:
    known, previous = set(_GLOBALS), ";"
    while tokens:
        token = tokens.popleft()
        if _WAYS_OUT.fullmatch(token) or (previous == "." and not _NAME.fullmatch(token)):
            raise ValueError
        if previous == ".":
            token = "property"
        elif token == "tools":
            yield _call(tokens)
        elif token in ("const", "let"):
            # There are no blocks, so a name that is declared hides the global one in the whole script.
            known.add(_declared(tokens))
        elif token == "[":
            # After a value, brackets look up a property whose name may be computed.
            if previous not in ("(", ",", "=", "[") and not (tokens[0].isdigit() and tokens[1] == "]"):
                raise ValueError
        elif token not in known and token not in ["(", ")", "]", ",", ";", ".", "=", "+", "?", "|"]:
            _scalar(token)
        previous = token


def _declared(tokens: deque[str]) -> str:
    name = tokens.popleft()
    if not _NAME.fullmatch(name) or name in ("tools", "this", "import") or tokens[0] != "=":
        raise ValueError
    return name


def _call(tokens: deque[str]) -> Call:
    dot, name, opening = (tokens.popleft() for _ in range(3))
    if dot + opening != ".(" or not _NAME.fullmatch(name) or _WAYS_OUT.fullmatch(name):
        raise ValueError
    given = {} if tokens[0] == ")" else _literal(tokens)
    if tokens.popleft() != ")":
        raise ValueError
    return Call(name, dump(given if isinstance(given, dict) else {"input": given}))


def _literal(tokens: deque[str]) -> Any:
    opening = tokens.popleft()
    if opening not in ("{", "["):
        return _scalar(opening)
    closing, members = "}" if opening == "{" else "]", dict[object, Any]()
    while tokens[0] != closing:
        key: object = len(members)
        if opening == "{":
            key = tokens.popleft() if _NAME.fullmatch(tokens[0]) else _scalar(tokens.popleft())
            if tokens.popleft() != ":" or key in members or key == "__proto__":
                raise ValueError
        members[key] = _literal(tokens)
        if tokens[0] != closing and tokens.popleft() != ",":
            raise ValueError
    tokens.popleft()
    return members if opening == "{" else list(members.values())


def _scalar(token: str) -> object:
    if len(token) > 1 and token[0] in "\"'`":
        return _ESCAPE.sub(_unescaped, token[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
    if token in ("NaN", "Infinity"):
        raise ValueError
    return json.loads(token)


def _unescaped(escape: re.Match[str]) -> str:
    letter = escape[1]
    if len(letter) > 1:
        return chr(int(letter[1:], 16))
    if letter in "0123456789ux\r\u2028\u2029":
        raise ValueError
    return _ESCAPES.get(letter, letter)
