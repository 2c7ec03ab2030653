"""A policy file that lists the tools of an audit, for the user to correct."""

import glob
import re

from abrun.traces.audit.result import AuditResult, ToolCounts
from abrun.traces.audit.sums import OTHER_TOOLS

_HEADER = """\
# The tools that `abrun audit` met. Correct the effects, then pass this file as --policy.
#
# effect     "pure" or "static": the result depends only on the arguments
#            "read": looks something up
#            "write" or "destructive": changes something, and so empties the cache
# stable     true for a read that gives the same answer until the next write; only those are cached
# untrusted  true if the result holds outside text
# egress     true if the tool sends data out
"""


def starter_policy(result: AuditResult) -> str:
    tools = sorted(result.tools, key=lambda tool: tool.declared)
    return _HEADER + "".join(_table(tool) for tool in tools if tool.name != OTHER_TOOLS)


def _table(tool: ToolCounts) -> str:
    remark = "" if tool.declared else "  # Nobody declared this tool."
    flags = "".join(f"{flag} = true\n" for flag in ("stable", "untrusted", "egress") if getattr(tool, flag))
    return f'\n[tools.{_key(tool.name)}]\neffect = "{tool.effect}"{remark}\n{flags}'


def _key(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    escaped = re.sub(r'[^ -~]|["\\]', lambda found: f"\\U{ord(found[0]):08x}", glob.escape(name))
    return f'"{escaped}"'
