"""The one call that a malformed call can mean."""

from dataclasses import dataclass
from typing import Any

from abrun.errors import InvalidCall
from abrun.tools.arguments import folded, write
from abrun.tools.calls import Call
from abrun.tools.spec import ToolSpec
from abrun.tools.toolbox import Toolbox, Tools

FRESH = "_fak_fresh"


@dataclass(frozen=True, slots=True)
class Repaired:
    name: str
    arguments: dict[str, Any]
    fixes: tuple[str, ...]
    text: str


def repair_call(name: str, arguments: str, tools: Toolbox | Tools) -> Repaired:
    toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools)
    call = Call(name, arguments)
    try:
        return Repaired(name, toolbox.check(call), (), arguments)
    except InvalidCall:
        if repaired := mend(toolbox, call):
            return repaired
        raise


def spec_meant(tools: Toolbox, name: str) -> ToolSpec | None:
    found = [spec for spec in tools if folded(spec.name) == folded(name)]
    return tools.get(name) or (found[0] if len(found) == 1 else None)


def mend(tools: Toolbox, call: Call) -> Repaired | None:
    spec = spec_meant(tools, call.name)
    if spec is None or not call.args:
        return None
    renamed = {spec.aliases.get(key, key): value for key, value in call.args.items()}
    try:
        arguments = tools.check(Call(spec.name, write(renamed)))
    except InvalidCall:
        return None
    return (
        Repaired(spec.name, arguments, ("renamed",), write(renamed))
        if len(renamed) == len(call.args)
        else None
    )
