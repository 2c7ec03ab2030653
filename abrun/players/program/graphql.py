"""Which operation a GraphQL request asks for, and whether the reply says that it ran."""

import re
from dataclasses import dataclass, field
from typing import Any

from abrun.tools.calls import TookEffect
from abrun.tools.failure import may_have_run

_KEYS = {"query", "variables", "operationName", "extensions"}
_KINDS = ("query", "mutation", "subscription", "fragment")
_TOKEN = re.compile(r'"""(?s:\\"""|.)*?"""|"(?:[^"\\\n]|\\.)*+"|#.*|\.\.\.|[\w.+-]+|[^\s,\ufeff]')
_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass
class Operation:
    kind: str = "query"
    name: str = ""
    fields: list[str] = field(default_factory=list)
    document: str = ""
    """The whole document, spaced in one way."""

    @property
    def row(self) -> str:
        return f"{self.kind} {self.name or '+'.join(dict.fromkeys(self.fields))}"


def operation_in(request: dict[str, Any]) -> Operation | None:
    """None if the request is not GraphQL. Searches and databases have a `query` too."""
    document, wanted = request.get("query"), request.get("operationName")
    if not (isinstance(document, str) and request.keys() <= _KEYS):
        return None
    tokens = [token for token in _TOKEN.findall(document) if token[0] != "#"]
    found = (each for each in _definitions(tokens) if each.kind != "fragment" and each.fields)
    operation = next((each for each in found if not wanted or each.name == wanted), None)
    if operation:
        operation.document = " ".join(tokens)
    return operation


def _definitions(tokens: list[str]) -> list[Operation]:
    """Empty for a text that is no document."""
    found: list[Operation] = []
    braces = brackets = 0
    between = True
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if between:
            if token not in (*_KINDS, "{"):
                return []
            named = token != "{" and _NAME.fullmatch(after)
            found.append(Operation("query" if token == "{" else token, after if named else ""))
        brackets += (token == "(") - (token == ")")
        braces += 0 if brackets else (token == "{") - (token == "}")
        between = token == "}" and not (braces or brackets)
        if braces == 1 and not brackets and token not in ("{", "}", ")", ":", "@", "..."):
            if not _NAME.fullmatch(token):
                return []
            if after != ":" and before not in ("@", "on") and token != "on":
                found[-1].fields.append(token)
    return found if between else []


def errors_effect(reply: dict[str, Any]) -> TookEffect:
    """Whether the operation took effect, given a reply that has `errors`. With no `data` key, it never began."""
    data = reply.get("data")
    if isinstance(data, dict) and any(data.values()):
        return "yes" if all(data.values()) else "unknown"
    return "unknown" if "data" in reply and may_have_run("GraphQL", str(reply["errors"])) else "no"
