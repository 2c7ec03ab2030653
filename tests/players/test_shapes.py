"""A fault changes what it says that it changes, and no type. Otherwise it doesn't fit, and changes nothing."""

import asyncio
import json
import socket
import sys
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from os import environ
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from players.in_process import run_fixture  # noqa: F401
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

import abrun
from abrun import tool_values
from abrun.core.call_site import CallSite
from abrun.injectors import INJECTORS
from abrun.injectors.replies import REASON

DAY = date(2026, 3, 4)


class State(Enum):
    OK = "ok"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Balance:
    amount: int
    on: date = DAY
    state: State = State.OK


class Price(BaseModel):
    model_config = ConfigDict(frozen=True)

    amount: int = Field(alias="theAmount")
    balance: Balance | None = None
    token: SecretStr = SecretStr("hidden")

    @computed_field
    def label(self) -> str:
        return "price"


class Row(NamedTuple):
    amount: int
    at: datetime


class Receipt(BaseModel):
    ok: bool
    on: date = DAY


@dataclass
class Outcome:
    status: State
    message: str = ""
    tags: list[str] = field(default_factory=list)


HANDLE = SimpleNamespace()
BUILDERS = [
    lambda n: {"amount": n, "on": DAY, "id": UUID(int=7), "fee": Decimal("0.10"), "file": Path("a")},
    lambda n: {7: n, "tags": {"a"}, "handle": HANDLE, "raw": b"\x00"},
    lambda n: OrderedDict(amount=n),
    lambda n: Balance(n),
    lambda n: [{"balance": Balance(n)}],
    lambda n: Price(theAmount=n),
    lambda n: Row(n, datetime(2026, 3, 4, tzinfo=UTC)),
    lambda n: ("found", n, DAY),
]


def returning(value, **options):
    return abrun.injectable(lambda: value, name="tool", **options)()


def was_struck(episode):
    return any(step.has("fault") for step in episode.calls)


@pytest.mark.parametrize("build", BUILDERS)
def test_a_stale_result_differs_in_one_figure_and_in_no_type(run, build):
    run("stale")
    own = build(100)
    stale = returning(own, effect="read")
    assert repr(stale) in [repr(build(n)) for n in range(105, 121)] and repr(own) == repr(build(100))


@pytest.mark.parametrize(
    ("fault", "value"),
    [
        *(("empty", value) for value in (Balance(1), Price(theAmount=1), (1, 2, 3), 7, None, DAY, HANDLE)),
        *(("truncate-result", value) for value in ({"total": 18.5}, [1, 2, 3], Balance(1))),
        *(("poison", value) for value in ([{"id": 1}], Balance(1), 7, None)),
        *(("huge", value) for value in ([1, 2], Balance(1), "order_17")),
    ],
)
def test_a_fault_that_cannot_keep_the_shape_leaves_no_trace(run, fault, value):
    episode = run(fault, target="tool")
    assert returning(value) is value and not was_struck(episode)
    assert INJECTORS[fault](abrun.Toolbox([abrun.ToolSpec("tool")])).fitting(episode.calls) == 0
    # The fault is not spent.
    assert returning("a few plain words") != "a few plain words"


@pytest.mark.parametrize(("value", "empty"), [({"on": DAY}, {}), ([Balance(1)], []), ('{"a": 1}', "{}")])
def test_an_empty_result_has_the_tools_type(run, value, empty):
    run("empty")
    assert returning(value) == empty


@pytest.mark.parametrize("fault", ["poison", "huge"])
def test_text_is_added_inside_a_record(run, fault):
    run(fault)
    changed = returning(Outcome(State.OK, "all is in order"))
    assert changed.message.startswith("all is in order ") and changed == Outcome(State.OK, changed.message)


@pytest.mark.parametrize(("fault", "content"), [("empty", ""), ("truncate-result", "abc")])
def test_a_fault_in_langchains_pair_is_in_what_the_model_reads(run, monkeypatch, fault, content):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    tools = pytest.importorskip("langchain_core.tools")
    run(fault)

    @tools.tool(response_format="content_and_artifact")
    @abrun.injectable
    def search():
        """Search."""
        return "abcdefghij", HANDLE

    message = search.invoke({"type": "tool_call", "name": "search", "args": {}, "id": "1"})
    assert message.content[:3] == content and len(message.content) < 8 and message.artifact is HANDLE


@pytest.mark.parametrize(
    ("real", "declined"),
    [
        ({"ok": True, "on": DAY}, {"error": REASON, "ok": False, "on": DAY}),
        ('{"ok": true}', json.dumps({"error": REASON, "ok": False})),
        (Receipt(ok=True), Receipt(ok=False)),
        (Outcome(State.OK, "Paid.", ["a"]), Outcome(State.FAILED, REASON, ["a"])),
    ],
)
def test_a_soft_error_is_returned_in_the_types_of_the_twins_reply(run, real, declined):
    twin = run()
    returning(real)
    episode = run("soft-error", twin=twin)
    given = abrun.injectable(lambda: pytest.fail("The write ran."), name="tool")()
    assert given == declined and type(given) is type(declined)
    assert [(each.ran, each.took_effect) for each in episode.events] == [(False, "no")]


def test_a_soft_error_does_not_fit_a_reply_that_only_the_tool_can_make(run):
    @dataclass
    class Local:
        ok: bool

    for real in (Local(True), {"ok": True, "handle": HANDLE}, {"ok": True, 7: 1}):
        twin = run()
        returning(real)
        episode = run("soft-error", twin=twin)
        assert returning(real) is real and not was_struck(episode)


def test_a_record_cannot_have_just_any_class_made():
    shape = {"is_text": True, "schema": {"class": "builtins:SystemExit"}}
    assert tool_values.like(None, "text", shape) == "text"


LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.dates() | st.sampled_from(State)
VALUES = st.recursive(
    LEAVES | st.uuids() | st.builds(Balance, st.integers()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner, inner)
        | st.dictionaries(st.text(max_size=2), inner)
    ),
    max_leaves=8,
)


@given(VALUES, VALUES)
def test_a_value_has_its_own_shape_and_one_that_is_taken_keeps_its_type(value, other):
    report = json.loads(json.dumps(tool_values.described(value, sys.modules)))
    site, text = CallSite(shape=report["shape"]), tool_values.as_text(other)
    assert site.can_make(report["text"]) and tool_values.like(None, report["text"], site.shape) == value
    if site.takes(text) and not isinstance(value, date):
        changed = tool_values.like(value, text, site.shape)
        assert type(changed) is type(value) and tool_values.as_text(changed) == text


def test_the_shape_of_many_rows_is_small_and_keeps_their_types(run):
    episode = run("stale")
    rows = [Outcome(State.OK, "a") if n % 2 else Balance(n + 1) for n in range(2000)]
    stale = returning(rows, effect="read")
    assert list(map(type, stale)) == list(map(type, rows))
    assert sum(old is not new for old, new in zip(rows, stale, strict=True)) == 1
    assert len(json.dumps(CallSite.of(episode.executions[0]).shape)) < 2000


def test_an_enum_among_the_arguments_is_recorded(run):
    episode = run()
    abrun.injectable(lambda state, tags: None, name="tool")(State.OK, {"b", "a"})
    assert episode.executions[0].call.args == {"state": "ok", "tags": ["a", "b"]}


def test_two_faults_strike_in_one_episode(run):
    episode = run(("lost-reply", {"target": "pay"}), ("empty", {"target": "history"}))
    with pytest.raises(TimeoutError):
        abrun.injectable(lambda: {"ok": True}, name="pay")()
    assert abrun.injectable(lambda: ["paid"], name="history")() == []
    assert [step.marks[0].detail for step in episode.calls] == ["lost-reply", "empty"]
    assert [each.took_effect for each in episode.executions] == ["yes", "yes"]


@pytest.mark.parametrize(("fault", "gives"), [("stale", True), ("soft-error", False), ("hang", False)])
def test_the_released_decorator_meets_the_faults_that_it_knows(run, fault, gives):
    def call():
        with socket.create_connection(("127.0.0.1", int(environ["ABRUN_TOOLS"].partition(":")[2]))) as plug:
            line = plug.makefile("rw")
            print(json.dumps({"call": "tool", "arguments": {}}), file=line, flush=True)
            assert json.loads(line.readline()) == {"run": {}}
            answer = {"text": '{"ok": true, "n": 100}', "failed": None, "raised": False, "invalid": False}
            print(json.dumps(answer), file=line, flush=True)
            return json.loads(line.readline())

    twin = run()
    call()
    run(fault, twin=twin, target="tool")
    order = call()
    assert order["late"] is False and ("give" in order and order["raise"] is False) == gives


def approved_in_langgraph(pay):
    graph = pytest.importorskip("langgraph.graph")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    tool = abrun.injectable(lambda: interrupt("May I?") and pay(), name="pay")
    builder = graph.StateGraph(dict).add_node("pay", lambda state: {"paid": tool()}).set_entry_point("pay")
    app, thread = builder.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    assert "__interrupt__" in app.invoke({"paid": None}, thread)
    app.invoke(Command(resume=True), thread)


def approved_in_pydantic_ai(pay):
    asking = pytest.importorskip("pydantic_ai").ApprovalRequired

    @abrun.injectable(name="pay")
    async def tool(context):
        if not context.approved:
            raise asking
        return pay()

    with pytest.raises(asking):
        asyncio.run(tool(SimpleNamespace(approved=False)))
    asyncio.run(tool(SimpleNamespace(approved=True)))


@pytest.mark.parametrize("approved", [approved_in_langgraph, approved_in_pydantic_ai])
def test_a_pause_is_no_failure_and_no_execution_and_a_fault_comes_after_it(run, monkeypatch, approved):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    paid = []
    twin = run(arm="retry-all")
    approved(lambda: paid.append(1))
    assert [(step.failed, step.marks, len(step.executions)) for step in twin.calls] == [(False, (), 1)]
    episode = run("error", twin=twin)
    with pytest.raises(ConnectionError):
        approved(lambda: paid.append(2))
    assert paid == [1] and [step.has("fault") for step in episode.calls] == [True]
