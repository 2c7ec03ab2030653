"""Finds the tool that a wrong name means. A name that is merely similar is never enough."""

import re

from abrun.schema.spelling import MAX_NAME, is_respelling
from abrun.tools.toolbox import CompiledTool, Toolbox

_NAMESPACE = re.compile(
    r"(?:to=|\.)?(?:(?:functions?|tools?|default_api)(?:::|__|[.:/])|(?:functions|default_api|mcp)_)",
    re.IGNORECASE,
)
_NAMESPACE_SEPARATOR = re.compile(r"__|[.:/]|^mcp_")
# Markup that a chat template leaves after a name. A brace or a word in a tag may be an argument, so is not.
_TRAILING_MARKUP = re.compile(
    r"(?:<\|\w+\|>(?:commentary|analysis|final|assistant|json|code| )*+"
    r"|<\uff5c[\w\u2581]+\uff5c>|</\w+>?|<arg_key>|\(\)|:\d+|[\s\"'`>])*+"
)
_LEADING_MARKUP = (
    r"(?:assistant(?=<\|)|<\|channel\|>[a-z]++|<\|\w+\|>|<tool_call>|<function=|\[TOOL_CALLS\]|[\s\"'`])*+"
)
_NAME = re.compile(_LEADING_MARKUP + r"((?:[\w./= -]|:(?!\d))++)(.*)", re.DOTALL)


def intended_tool(tools: Toolbox, name: str) -> CompiledTool | None:
    """The tool that `name` spells in another case, with or without a namespace, or inside a template's markup."""
    if entry := tools.entry(name):
        return entry
    match = _NAME.fullmatch(name.replace("\\_", "_")) if len(name) <= MAX_NAME else None
    if not match or not _TRAILING_MARKUP.fullmatch(match[2]):
        return None
    bare = match[1].strip()
    spellings = [bare]
    while prefix := _NAMESPACE.match(bare):
        spellings.append(bare := bare[prefix.end() :])
    for whole in (spellings[0], bare):
        spellings += [whole[size:] for size in range(3, len(whole) // 2 + 1) if _repeats_prefix(whole, size)]
    for spelling in spellings:
        found = [spec.name for spec in tools if is_respelling(spelling, spec.name)]
        if spelling in found or len(found) == 1:
            return tools.entry(spelling if spelling in found else found[0])
        if found:
            return None
    return _in_a_namespace(tools, bare)


def _in_a_namespace(tools: Toolbox, name: str) -> CompiledTool | None:
    """`mcp__shop__get_stock` for `get_stock`, if no other tool ends that way and it is not destructive."""
    found = [
        spec
        for spec in tools
        if any(spec.name[mark.end() :] == name for mark in _NAMESPACE_SEPARATOR.finditer(spec.name))
    ]
    return (
        tools.entry(found[0].name) if name and len(found) == 1 and found[0].effect != "destructive" else None
    )


def _repeats_prefix(name: str, size: int) -> bool:
    """Whether `name` starts with the same prefix twice, or is one name twice."""
    return name.startswith(name[:size], size) and (name[size - 1] in "_.-" or 2 * size == len(name))
