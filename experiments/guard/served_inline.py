"""The six-turn trace of fak's own benchmark through a real gateway, under two namings of its tools."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from yarl import URL

from abrun.core.messages import Reply
from abrun.guard.bench import rig, timing
from abrun.guard.bench.served import Naming, ServedCalls, ServedInlineResult
from abrun.guard.gateway import Gateway
from abrun.provenance import Measured
from abrun.tools.calls import Call
from abrun.tools.policy import Policy
from abrun.tools.spec import ToolSpec
from abrun.traces.presets import preset
from abrun.wires.chat import reply as chat_reply
from abrun.wires.document import Json, dump, read

FIRST, REREAD, TWICE, FRESH = (
    "first_occurrence",
    "cross_turn_reread",
    "within_turn_parallel",
    "force_fresh_declined",
)
TRACE = [
    [("list_dir", ".", FIRST), ("read_file", "strpad.go", FIRST), ("read_file", "README.md", FIRST)],
    [
        ("read_file", "strpad.go", REREAD),
        ("search_code", "Pad", FIRST),
        ("read_file", "strpad_test.go", FIRST),
    ],
    [("read_file", "util.go", FIRST), ("read_file", "util.go", TWICE)],
    [("read_file", "README.md", REREAD), ("get_config", "app", FIRST)],
    [("read_file", "strpad.go", REREAD), ("edit_file", "strpad.go", ""), ("read_file", "util.go", REREAD)],
    [("search_code", "Pad", REREAD), ("read_file", "strpad.go", FRESH)],
]
CLAUDE_CODE = {
    "list_dir": "Glob",
    "read_file": "Read",
    "search_code": "Grep",
    "get_config": "ReadConfig",
    "edit_file": "Edit",
}


class Workspace:
    """An edit changes its file, and so what a search finds."""

    def __init__(self) -> None:
        self._edits = 0

    def run(self, tool: str, target: str) -> str:
        self._edits += tool == "edit_file"
        return f"{tool} of {target}, at version {self._edits if target in ('strpad.go', 'Pad') else 0}."


def _calls(turn: int, names: dict[str, str]) -> Iterator[Call]:
    for position, (tool, target, kind) in enumerate(TRACE[turn]):
        arguments = {"target": target} | ({"_fak_fresh": True} if kind == FRESH else {})
        yield Call(names[tool], dump(arguments), f"call_{turn}_{position}")


async def play(name: str, names: dict[str, str], policy: Policy, described: str) -> Naming:
    replies = (Reply(calls=list(_calls(turn, names)), served_model="scripted") for turn in range(len(TRACE)))

    async def upstream(_: web.Request) -> web.Response:
        return web.json_response(chat_reply.completion(next(replies)))

    history: list[Json] = [{"role": "user", "content": "Fix the padding."}]
    request = {"messages": history, "tools": [ToolSpec(tool).to_openai() for tool in names.values()]}
    workspace, counts = Workspace(), defaultdict[str, ServedCalls](ServedCalls)
    async with (
        rig.loopback(upstream) as url,
        Gateway(url, policy, serve_inline=True).serving() as guarded,
        timing.client() as session,
    ):
        for turn, planned in enumerate(TRACE):
            raw = await timing.post(session, URL(f"{guarded}/v1/chat/completions"), dump(request).encode())
            history.append(message := read(raw)["choices"][0]["message"])
            received = {call["id"] for call in message["tool_calls"]}
            for call, (tool, target, kind) in zip(_calls(turn, names), planned, strict=True):
                truth, served = workspace.run(tool, target), call.id not in received
                if not served:
                    history.append({"role": "tool", "tool_call_id": call.id, "content": truth})
                if kind:
                    counts[kind].proposed += 1
                    counts[kind].served += served
                    counts[kind].stale += served and truth not in message["content"]
    return Naming(name=name, policy=described, by_win_class=counts)


def _reads(*tools: str) -> Policy:
    return Policy.model_validate({"tools": {tool: {"effect": "read", "stable": True} for tool in tools}})


def measure() -> ServedInlineResult:
    own = _reads("list_dir", "read_file", "search_code", "get_config")
    claude = preset("claude-code") | _reads("ReadConfig")
    runs = [
        play("snake_case", {tool: tool for tool in CLAUDE_CODE}, own, "The four reads are declared stable."),
        play("claude-code", CLAUDE_CODE, claude, "The claude-code preset, and ReadConfig as a stable read."),
    ]
    disclosure = (
        "Counted at the client of a real gateway on loopback. The trace is scripted, not a real session."
    )
    return ServedInlineResult(
        provenance=Measured(disclosure=disclosure),
        reproduce="python experiments/guard/served_inline.py",
        namings=[asyncio.run(run) for run in runs],
    )


if __name__ == "__main__":
    Path(__file__).with_name("served-inline.json").write_text(measure().model_dump_json(indent=2) + "\n")
