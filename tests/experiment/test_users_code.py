"""Mistakes and habits in users' tasks, arms and injectors must not bend a figure."""

import gc
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.cli import abrun_json
from support.provider import KEY, REFUND, follower
from support.runs import REFUNDS, all_text, edit, episodes, inject, recorded

import abrun
from abrun import Arm, Injector, Limits, Middleware, Task, UsageError, tool
from abrun.report.run.caveats import caveats, failure_causes
from abrun.tasks.airline import task as airline

pytestmark = pytest.mark.usefixtures("here")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def one_tool(function):
    """Options for a run in which the model calls `function` once."""
    world = type("World", (), {"act": tool(effect="read")(function)})
    task = Task(prompt="Act.", world=world, completed=lambda *_: True)
    return {"script": follower([(function.__name__, {})]), "task": task, "injector": "none"}


class TestNeighbours:
    TASK = "from data import TOTAL\n" + REFUNDS.replace("18.5", "TOTAL")

    def total(self, task):
        return next(recorded(inject(follower(REFUND), task=task), "fak").steps).result.content

    def test_each_run_reads_its_own(self):
        for folder, total in (("a", 111), ("b", 222)):
            write(f"{folder}/task.py", self.TASK)
            write(f"{folder}/data.py", f"TOTAL = {total}")
            assert str(total) in self.total(f"{folder}/task.py")
        with pytest.raises(UsageError, match="same module name"):
            abrun.estimate(abrun.Experiment(tasks=["a/task.py", "b/task.py"]))

    def test_one_wins_over_an_installed_module_unless_that_is_in_use(self):
        write("task.py", self.TASK.replace("from data", "from this"))
        write("this.py", "TOTAL = 333")
        assert "333" in self.total("task.py")
        write("task.py", self.TASK.replace("from data", "from json"))
        write("json.py", "TOTAL = 444")
        with pytest.raises(UsageError, match="same module name"):
            self.total("task.py")

    def test_resume_sees_a_change_behind_a_relative_import(self, provider):
        write("task.py", self.TASK)
        write("data/__init__.py", "from .core import TOTAL")
        write("data/core.py", "TOTAL = 1")
        inject(**provider.keywords, task="task.py", max_requests=1, out="run")
        edit("data/core.py", "1", "2")
        with pytest.raises(UsageError, match=r"module data\.core"):
            abrun.resume("run", limits=Limits(max_requests=99))


@pytest.mark.parametrize(
    ("hook", "body", "message"),
    [
        ("before", lambda self, call: 1 / 0, "Fix failed in `before`: ZeroDivisionError"),
        ("before", lambda self, call: sys.exit(0), "SystemExit"),
        ("before", lambda self, call: None, "must return a Call or a Result, not NoneType"),
        ("after", lambda self, call, result: "text", "must return a Result, or a Call"),
    ],
)
def test_a_fix_that_crashes_has_failed_the_task(hook, body, message):
    result = inject(arms=["baseline", type("Fix", (Middleware,), {hook: body})])
    (comparison,) = result.comparisons
    assert (comparison.void, comparison.cells.first_only, episodes(result)[1].outcome) == (0, 1, "crashed")
    assert message in failure_causes(result)[0][0]
    assert abrun.replay(result.path).differences == []


def test_an_injector_that_crashes_voids_the_pair_and_a_second_try_is_disclosed():
    broken = type("Broken", (Injector,), {"corrupt": lambda self, call: {"amount": 1}})
    options = {
        "model": abrun.ScriptedModel(lambda turns: abrun.Call("list_all_airports", "{}")),
        "injector": broken,
    }
    result = inject(**options, target="list_all_airports")
    assert (result.comparisons[0].void, result.exit_status) == (1, 1)
    assert "must return a Call from `corrupt`" in failure_causes(result)[0][0]
    resumed = abrun.resume(result.path, objects=list(options.values()))
    assert "Trials played again" in [caveat.topic for caveat in caveats(resumed)]


def test_wrong_arms_and_tools_are_refused_before_any_request():
    async def before(self, call): ...

    with pytest.raises(UsageError, match="can't be async"):
        type("Fix", (Middleware,), {"before": before})
    with pytest.raises(UsageError, match="must be a function"):
        Arm(system="Be careful.")
    for member in (staticmethod(tool(lambda code: 1)), tool(classmethod(lambda cls: 1))):
        with pytest.raises(UsageError, match="plain method"):
            inject(task=replace(airline, world=type("World", (), {"act": member})))


@pytest.mark.parametrize("value", [(False, "why"), "no", [False], (flag for flag in [False])])
def test_a_check_that_is_only_truthy_is_refused(value):
    with pytest.raises(UsageError, match="must return True or False"):
        inject(task=replace(airline, completed=lambda *_: value))


def test_an_async_tool_that_blocks_times_out_and_later_ones_run():
    naps = [3, 0]

    async def nap(self):
        time.sleep(naps.pop(0))
        return "awake"

    result = inject(
        **one_tool(nap) | {"script": lambda failures: "Done." if failures else [("nap", {})]},
        tool_timeout=0.5,
    )
    found = [next(recorded(result, arm, "none").steps).result.message for arm in ("baseline", "fak")]
    assert found == ["nap timed out after 0.5 s.", "awake"]


def test_a_tool_may_change_the_working_folder(here):
    def wander(self):
        os.chdir(here.parent)

    assert inject(**one_tool(wander), out="run").state == "finished"
    assert abrun.replay(here / "run").differences == []


def test_a_subprocess_of_a_tool_does_not_spoil_json(provider):
    provider.script = follower(REFUND)
    write("task.py", REFUNDS.replace('return "refunded"', 'return __import__("os").system("echo noise")'))
    assert abrun_json("inject", *provider.options, "--task", "task.py")["state"] == "finished"


@pytest.mark.parametrize(
    ("variable", "value", "blanked"),
    [
        ("API_KEY", KEY, True),
        ("GITHUB_TOKEN", "made/up/0123456789", True),
        ("OPENAI_API_KEY", "anything", False),
        ("PARTITION_KEY", "customer_identifier", False),
    ],
)
def test_keys_are_blanked_out_and_ordinary_words_are_not(monkeypatch, variable, value, blanked):
    def show(self):
        return value.replace("/", "\\/")

    monkeypatch.setenv(variable, value)
    assert (value[-8:] not in all_text(inject(**one_tool(show)).path)) == blanked


def test_a_key_in_a_tools_description_is_refused(monkeypatch):
    def act(self): ...

    act.__doc__ = f"Calls the service with {KEY}."
    monkeypatch.setenv("SERVICE_API_KEY", KEY)
    with pytest.raises(UsageError, match="holds a key"):
        inject(**one_tool(act))


def test_a_run_leaves_the_callers_garbage_collector_as_it_was():
    before, during = gc.get_threshold(), []
    gc.set_threshold(700)
    try:
        inject(on_progress=lambda _: during.append(gc.get_threshold()[0]))
        assert min(during) > gc.get_threshold()[0] == 700
    finally:
        gc.set_threshold(*before)
