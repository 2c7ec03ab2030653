"""`@abrun.injectable` on every kind of function, against an episode in this process."""

import asyncio
import functools
import inspect
import os
import subprocess
import sys

import pytest
import tenacity
from players.in_process import run_fixture  # noqa: F401

import abrun
from abrun.fixes.arms import ARMS


def pay(order_id: str, amount: float = 1.0) -> str:
    """Pay."""
    return f"paid {amount}"


async def pay_later(order_id: str, amount: float = 1.0) -> str:
    await asyncio.sleep(0)
    return f"paid {amount}"


def test_outside_a_run_it_changes_nothing_and_imports_nothing_heavy():
    assert abrun.injectable(pay) is pay and abrun.injectable(name="x")(pay) is pay
    code = (
        "import sys; old = set(sys.modules); import abrun; abrun.injectable; print(*set(sys.modules) - old)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"abrun"}
    assert not {"asyncio", "socket", "inspect"} & set(loaded)


@pytest.mark.parametrize("function", [pay, pay_later])
@pytest.mark.parametrize(
    ("fault", "kind", "ran"), [("error", ConnectionError, 0), ("lost-reply", TimeoutError, 1)]
)
def test_it_keeps_the_signature_and_raises_a_real_exception(run, function, fault, kind, ran):
    episode, tool = run(fault), abrun.injectable(function)
    assert (inspect.signature(tool), tool.__doc__) == (inspect.signature(function), function.__doc__)
    assert inspect.iscoroutinefunction(tool) == inspect.iscoroutinefunction(function)

    def call():
        return asyncio.run(tool("A7", amount=2)) if function is pay_later else tool("A7", amount=2)

    with pytest.raises(kind, match=function.__name__):
        call()
    assert call() == "paid 2"
    assert [(step.failed, len(step.executions)) for step in episode.calls] == [(True, ran), (False, 1)]
    assert next(episode.calls).call.args == {"order_id": "A7", "amount": 2}


def test_methods_are_tools_and_a_tool_class_has_its_own_name(run):
    episode = run("error", target="refund")

    class Shop:
        name = "refund"

        @abrun.injectable
        def forward(self, order_id):
            return order_id

        @abrun.injectable
        @staticmethod
        def static(order_id):
            return order_id

        @abrun.injectable(name="renamed", raises=KeyError)
        @classmethod
        def of_class(cls, order_id):
            return order_id

    assert [Shop().static("a"), Shop.of_class("b")] == ["a", "b"]
    with pytest.raises(ConnectionError):
        Shop().forward("c")
    assert [(step.call.name, step.call.args["order_id"]) for step in episode.calls] == [
        ("static", "a"),
        ("renamed", "b"),
        ("refund", "c"),
    ]


def test_a_call_that_does_not_fit_the_signature_did_not_run(run):
    episode = run("empty")
    with pytest.raises(TypeError, match="unexpected keyword"):
        abrun.injectable(pay)(order="A7")
    assert next(episode.calls).failed and not next(episode.calls).executed


def test_it_may_stand_over_a_decorator_that_supplies_an_argument(run):
    episode = run("empty")
    supplied = functools.wraps(pay)(lambda amount: pay("A7", amount))
    assert abrun.injectable(supplied)(amount=2) == "" and next(episode.calls).executed


def apologising(function):
    @functools.wraps(function)
    def wrapper(*args, sorry="Sorry.", **kwargs):
        try:
            return function(*args, **kwargs)
        except ConnectionError:
            return sorry

    return wrapper


@pytest.mark.parametrize("function", [pay, pay_later])
def test_a_retry_beneath_it_meets_the_fault(run, function):
    episode = run("error")
    retrying = tenacity.retry(stop=tenacity.stop_after_attempt(2))(function)
    tool = abrun.injectable(retrying)
    assert inspect.signature(tool) == inspect.signature(function)
    assert inspect.iscoroutinefunction(tool) == inspect.iscoroutinefunction(function)
    assert (asyncio.run(tool("A7")) if function is pay_later else tool("A7")) == "paid 1.0"
    assert [step.failed for step in episode.calls] == [True, False] and tool.statistics["attempt_number"] == 2


def test_a_fault_passes_through_every_decorator_of_the_tool_alone(run):
    episode = run("error")
    decorated = apologising(tenacity.retry(stop=tenacity.stop_after_attempt(1), reraise=True)(pay))
    tool = abrun.injectable(decorated)
    assert [decorated("A7"), tool("A7"), tool("A7")] == ["paid 1.0", "Sorry.", "paid 1.0"]
    assert len([*episode.calls]) == 2


def test_a_fix_may_change_the_arguments_of_a_call_from_code(run, monkeypatch):
    class Halve(abrun.Middleware):
        def before(self, call):
            return call.with_args(call.args | {"amount": call.args.get("amount", 1) / 2})

    monkeypatch.setitem(ARMS, "halve", abrun.Arm(middleware=[Halve]))
    run("error", arm="halve", target="another")
    tool = abrun.injectable(pay)
    assert [tool("A7", 8), tool("A7", amount=4), tool("A7")] == ["paid 4.0", "paid 2.0", "paid 0.5"]


def test_the_exception_can_be_the_programs_own(run):
    run("rate-limit")
    with pytest.raises(LookupError, match="429"):
        abrun.injectable(raises=LookupError)(pay)("A7")


def test_a_real_exception_stays_itself_even_when_a_fix_rewords_it(run):
    run("empty", arm="advice")

    @abrun.injectable
    def broken():
        raise PermissionError("503 Service Unavailable")

    with pytest.raises(PermissionError, match=r"503 Service Unavailable\W+\w"):
        broken()


def test_a_late_write_lands_after_the_next_call(run, monkeypatch):
    monkeypatch.setattr("atexit.register", lambda *_: None)
    run("late-write", target="write")
    written = []

    @abrun.injectable
    async def write():
        written.append(1)

    read = abrun.injectable(lambda: len(written), name="read")
    with pytest.raises(TimeoutError):
        asyncio.run(write())
    assert [read(), read()] == [0, 1]


def test_a_cancelled_call_has_failed(run):
    episode = run("empty")

    @abrun.injectable
    async def slow():
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow(), 0.01))
    abrun.injectable(pay)("A7")
    assert next(episode.calls).failed


def test_it_may_stand_over_smolagents_decorator(run):
    smolagents = pytest.importorskip("smolagents")
    episode = run("error")

    def charge(order_id: str) -> str:
        """Charge.

        Args:
            order_id: The order.
        """
        return order_id

    tool = abrun.injectable(smolagents.tool(charge))
    with pytest.raises(ConnectionError):
        tool("A7")
    assert tool("A7") == "A7" and next(episode.calls).call.args == {"order_id": "A7"}


def test_it_may_stand_over_langchains_decorator(run, monkeypatch):
    monkeypatch.setitem(os.environ, "LANGSMITH_TRACING", "false")
    tools = pytest.importorskip("langchain_core.tools")
    episode, tool = run("error"), abrun.injectable(tools.tool("charge")(pay))
    with pytest.raises(ConnectionError):
        tool.invoke({"order_id": "A7"})
    assert tool.invoke({"order_id": "A7"}) == "paid 1.0" and next(episode.calls).call.name == "charge"
