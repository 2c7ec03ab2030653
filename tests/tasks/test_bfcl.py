"""BFCL through its real package, which is fetched on first use. Every model here is scripted."""

import asyncio
import json
import os
import zipfile
from copy import deepcopy
from importlib import import_module

import pytest

import abrun
from abrun import Call, ScriptedModel, Toolbox, UsageError
from abrun.core.episode import Episode, Turn
from abrun.core.middleware import Pipeline
from abrun.core.world import execute, grade, open_world
from abrun.fixes.arms import ARMS
from abrun.record.store import RunFolder
from abrun.tasks.bfcl import adapter, package, suite
from abrun.tools.calls import Step
from benchmarks.bfcl import gold_calls, gold_model

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def base():
    try:
        return suite()
    except UsageError as error:
        pytest.skip(f"BFCL can't be had: {error}")


async def play(task, calls_by_message, arm="baseline"):
    async with open_world(task) as world:
        tools, episode = Toolbox(world.specs, task.policy), Episode()
        pipeline = Pipeline(*ARMS[arm].layers(tools))
        for number, calls in enumerate(calls_by_message):
            turn = Turn(user="Next." if number else None)
            episode.add(turn)
            pipeline.user_message("Next.")
            for call in calls:
                turn.steps.append(
                    await pipeline.drive(Step(call), call, lambda c: execute(world, tools, c, 30))
                )
        return await grade(world, task, episode, 30), episode


def played(tasks, calls=gold_calls, arm="baseline"):
    async def main():
        return {task.name: await play(task, calls(task), arm) for task in tasks}

    return asyncio.run(main())


def failures(results):
    return [name for name, (given, _) in results.items() if not given.passed]


@pytest.mark.parametrize("name", adapter.SETS)
def test_the_gold_calls_pass(base, name):
    tasks = suite(name)
    assert len(tasks) == 200
    # Its gold call sends a string where the schema asks for an integer.
    assert failures(played(tasks)) == [tasks[173].name]
    assert not [key for key in vars(import_module(adapter._EXECUTOR)) if key.endswith("_instance")]


def test_the_kernel_changes_no_valid_call(base):
    results = played([*base[:173], *base[174:]], arm="fak")
    assert failures(results) == []
    for _, episode in results.values():
        assert all(step.ran == step.call or step.has("cache") for step in episode.steps)
        assert {mark.kind for step in episode.steps for mark in step.marks} <= {"cache"}


def test_doing_nothing_passes_none(base):
    assert len(failures(played(base, lambda task: [[]] * task.messages))) == 200


def test_the_checker_judges_each_message_in_its_turn(base):
    task = base[0]
    first, *later = gold_calls(task)
    for calls, reason in (
        ([first], "before the user's last message"),
        ([first[:-1], first[-1:] + later[0], *later[1:]], "does not match the state"),
    ):
        given, _ = asyncio.run(play(task, calls))
        assert not given.passed
        assert reason in given.reason


def test_arguments_stay_data(base, here):
    task = base[0]
    *earlier, last = gold_calls(task)
    code = "open('ran', 'w')"
    odd = [
        Call("grep", json.dumps({"file_name": f"') or {code} or ('", "pattern": "ls (x)\n\\"})),
        Call("ls", json.dumps({f"a={code},b": True})),
        Call(f"{code} or ls", "{}"),
    ]
    given, _ = asyncio.run(play(task, [*earlier, last + odd]))
    assert given.passed
    assert list(here.iterdir()) == []


def test_no_tool_that_is_declared_a_read_changes_what_the_checker_sees(base):
    def state(method):
        return deepcopy({key: value for key, value in vars(method.__self__).items() if key[0] != "_"})

    reads = 0
    for task in base:
        methods = {each.name: each.run.args[0] for each in task.world().tools}
        for call in (call for calls in gold_calls(task) for call in calls):
            method, before = methods[call.name], state(methods[call.name])
            method(**call.args)
            if task.policy.tools[call.name].effect in ("pure", "static", "read"):
                reads += 1
                assert state(method) == before, call
    assert reads > 400


def test_a_run_spreads_its_faults_credits_bfcl_and_replays(base):
    result = abrun.inject(task="bfcl", model=gold_model(base), injector="error", trials=12)
    assert (result.exit_status, result.comparisons[0].both_completed) == (0, 12)
    struck = [
        next(n for n, step in enumerate(trial.play("error", "baseline").episode.steps) if step.has("fault"))
        for trial in RunFolder(result.path).trials()
    ]
    assert struck.count(0) <= 6
    assert "Berkeley Function Calling Leaderboard" in (result.path / "result.json").read_text("utf-8")
    assert abrun.replay(result.path).differences == []


def test_a_late_write_counts_where_it_lands(base):
    task = base[0]
    script = gold_model([task])._script
    hasty = ScriptedModel(lambda turns, messages: script(_unfailed(turns), messages))
    options = {"injector": "late-write", "arms": ["baseline"], "trials": 1, "controls": False}
    result = abrun.inject(task=task, model=hasty, target="mkdir", **options)
    episode = next(iter(RunFolder(result.path).trials())).play("late-write", "baseline").episode
    assert [call.name for call in adapter._calls_by_message(episode)[0]] == ["cd", "mv", "mkdir"]
    assert not episode.completed


def test_arithmetic_that_would_stall_the_run_is_an_error_and_is_not_graded(base):
    task = next(task for task in base if "power" in task.policy.tools)
    first, *rest = gold_calls(task)
    huge = Call("power", '{"base": 9, "exponent": 9999999999}')
    ((given, episode),) = played([task], lambda _: [[huge, *first], *rest]).values()
    assert "at most 10000" in next(episode.steps).result.content
    assert given.passed


def _unfailed(turns):
    return [Turn(steps=[Step(step.call) for step in turn.steps]) for turn in turns]


@pytest.mark.parametrize(("name", "why"), [("miss_func", "adds tools"), ("simple", "no multi-turn set")])
def test_a_set_that_cannot_be_run_faithfully_is_refused(name, why):
    with pytest.raises(UsageError, match=why):
        suite(name)


def test_a_wheel_with_another_hash_is_refused_and_nothing_is_kept(here, monkeypatch, capsys):
    (here / "wheels").mkdir()
    settings = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "wheels",
        "ABRUN_CACHE": "cache",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=r"Can't fetch BFCL: No matching distribution.*PIP_FIND_LINKS"):
        package.fetch()
    for name, (version, _) in package._WHEELS.items():
        with zipfile.ZipFile(here / "wheels" / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
    with pytest.raises(UsageError, match="DO NOT MATCH THE HASHES"):
        package.fetch()
    assert list((here / "cache").iterdir()) == []
    assert "Fetching bfcl-eval" in capsys.readouterr().err
