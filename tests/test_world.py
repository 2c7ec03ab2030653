import asyncio
import datetime
import enum
import json
import sqlite3
import threading
from typing import Literal

import pytest
from pydantic import BaseModel

from abrun import Call, Task, Toolbox, UsageError, tool
from abrun.core.world import execute, open_world


class Size(enum.Enum):
    SMALL = "small"


class Line(BaseModel):
    sku: str
    count: int = 1


class Base:
    @tool
    def inherited(self) -> str:
        return "from the base"


class World(Base):
    def __init__(self):
        self.database = sqlite3.connect(":memory:")

    @tool(effect="read")
    def order(self, lines: list[Line], size: Size, day: datetime.date, schema: Literal["a", "b"] = "a"):
        """Place an order.

        Args:
            day: When it should arrive.
        """
        return {
            "count": lines[0].count,
            "size": size.name,
            "weekday": day.weekday(),
            "schema": schema,
            "day": day,
        }

    @tool(effect="read")
    def query(self) -> int:
        return self.database.execute("select 42").fetchone()[0]

    @tool
    async def later(self, seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "woke"

    @tool
    async def cancelled(self) -> None:
        job = asyncio.create_task(asyncio.sleep(600))
        job.cancel()
        await job

    @tool
    def hang(self) -> None:
        threading.Event().wait()

    @tool
    def fail(self, how: str):
        if how == "value":
            return {"error": "out of stock"}
        raise {"exit": SystemExit(4), "key": KeyError("sku"), "timeout": TimeoutError("upstream")}[how]


def results(*calls, world=World, timeout=30):
    async def play():
        async with open_world(Task(prompt="Go.", world=world, completed=lambda *_: True)) as opened:
            tools = Toolbox(opened.specs)
            return [
                await execute(opened, tools, Call(name, json.dumps(args)), timeout) for name, args in calls
            ]

    return asyncio.run(play())


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = World.order.__abrun_tool__.spec
    assert (spec.description, spec.effect) == ("Place an order.", "read")
    assert (spec.parameters["required"], spec.parameters["additionalProperties"]) == (
        ["lines", "size", "day"],
        False,
    )
    assert spec.parameters["properties"]["day"] == {
        "type": "string",
        "format": "date",
        "description": "When it should arrive.",
    }
    assert Base.inherited.__abrun_tool__.spec.effect == "write"


def test_arguments_arrive_as_the_types_that_the_signature_asks_for():
    (result,) = results(("order", {"lines": [{"sku": "A"}], "size": "small", "day": "2026-07-01"}))
    assert json.loads(result.content) == {
        "count": 1,
        "size": "SMALL",
        "weekday": 2,
        "schema": "a",
        "day": "2026-07-01",
    }


def test_inherited_async_and_thread_bound_tools_work():
    found = results(("inherited", {}), ("later", {"seconds": 0}), ("query", {}))
    assert [result.content for result in found] == ["from the base", "woke", "42"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("fail", {"how": "key"}), "KeyError: 'sku'"),
        (("fail", {"how": "exit"}), "sys.exit(4)"),
        (("fail", {"how": "timeout"}), "TimeoutError: upstream"),
        (("fail", {"how": "value"}), "out of stock"),
        (("fail", {}), "how"),
        (("cancelled", {}), "was cancelled"),
        (("order", {"lines": [], "size": "small", "day": "soon"}), "day"),
        (("missing", {}), "missing"),
    ],
)
def test_every_failure_reaches_the_model_with_its_cause(call, cause):
    (result,) = results(call)
    assert result.is_error
    assert cause in json.loads(result.content)["error"]


@pytest.mark.parametrize("call", [("hang", {}), ("later", {"seconds": 600})])
def test_a_tool_that_hangs_times_out_and_the_next_call_runs(call):
    hung, after = results(call, ("inherited", {}), timeout=0.5)
    assert "timed out" in hung.content
    assert after.content == "from the base"


def test_wrong_declarations_are_refused():
    class Aliased:
        @tool(aliases={"id": "ordr_id"})
        def refund(self, order_id: str): ...

    class Starred:
        @tool
        def anything(self, **options): ...

    for world, message in (
        (Aliased, "Did you mean 'order_id'"),
        (Starred, "Name each"),
        (object, "has no tools"),
    ):
        with pytest.raises(UsageError, match=message):
            results(world=world)
    with pytest.raises(UsageError, match="Did you mean 'read'"):
        tool(effect="reads")
    with pytest.raises(UsageError, match="is for reads"):
        tool(stable=True)
    with pytest.raises(UsageError, match="not an instance"):
        Task(prompt="Go.", world=Base(), completed=lambda *_: True)


def test_a_tool_that_hangs_holds_up_no_other_world():
    async def play(name, timeout):
        async with open_world(Task(prompt="Go.", world=World, completed=lambda *_: True)) as opened:
            tools = Toolbox(opened.specs)
            return [(await execute(opened, tools, Call(name, "{}"), timeout)).content for _ in range(3)]

    async def crowd():
        return await asyncio.gather(play("hang", 0.05), *(play("query", 30) for _ in range(40)))

    hung, *others = asyncio.run(crowd())
    assert [json.loads(each)["error"] for each in hung] == ["hang timed out after 0.05 s."] * 3
    assert others == [["42"] * 3] * 40
