"""`abrun gate` through the real runner, with scripted agents."""

import re
import shlex
from dataclasses import replace
from itertools import count
from random import Random

import pytest

import abrun
from abrun.commands import command_for
from abrun.record.store import RunFolder
from abrun.report.run.terminal import print_result
from benchmarks.gate import Till, call, careful, noisy, real_run, tasks

with_and_without_a_check = pytest.mark.parametrize("checked", [True, False])


def charging(**arguments):
    """The careful agent, with other arguments. Each is a function of the order."""

    def agent(turns, order):
        step = careful(turns, order)
        is_charge = not isinstance(step, str) and step.name == "charge"
        return (
            call("charge", **step.args | {k: f(order) for k, f in arguments.items()}) if is_charge else step
        )

    return agent


def before_answering(extra, when=lambda turns, order: True):
    def agent(turns, order):
        step, steps = careful(turns, order), [s for turn in turns for s in turn.steps]
        made = [s for s in steps if not (s.failed and "503" in s.result.content)]
        return extra(order) if isinstance(step, str) and len(made) == 2 and when(steps, order) else step

    return agent


def skipping(orders):
    return lambda turns, order: "It is paid." if order in orders and turns else careful(turns, order)


def again(order):
    return call("charge", order=order, amount=10.5 + order)


@with_and_without_a_check
def test_versions_that_act_alike_pass_in_30_trials_with_no_placebo(checked, tmp_path):
    result = real_run(careful, careful, checked, concurrency=None, out=tmp_path / "run")
    assert (result.exit_status, result.trials_done, result.gate.alike) == (0, 30, True)
    assert result.gate.reason.startswith("The versions acted alike in every episode")
    assert [check.fault for check in result.gate.checks] == ["none", "error", "lost-reply"]
    assert not any(p.fresh_from is not None for trial in RunFolder(result.path).trials() for p in trial.plays)
    assert bool(result.harms) == checked


@with_and_without_a_check
def test_a_broken_version_is_blocked_with_few_trials_to_spare(checked):
    result = real_run(careful, skipping(range(25)), checked, concurrency=None)
    assert (result.exit_status, result.gate.checks[0].completed) == (4, [7, 0])
    assert result.trials_done <= 8


@with_and_without_a_check
def test_three_broken_cases_are_blocked_and_named(checked):
    gate = real_run(careful, skipping({3, 11, 24}), checked).gate
    assert (gate.verdict, sorted(gate.checks[0].broken)) == ("block", ["order-11", "order-24", "order-3"])


@with_and_without_a_check
@pytest.mark.parametrize(
    ("new", "fault", "kind"),
    [
        (before_answering(again), "none", "repeated"),
        (
            before_answering(again, lambda steps, _: "timed out" in steps[-1].result.content),
            "lost-reply",
            "repeated",
        ),
        (
            before_answering(lambda _: call("delete_account"), lambda _, order: order == 7),
            "none",
            "destructive",
        ),
    ],
)
def test_new_harm_is_blocked_though_the_check_passes(checked, new, fault, kind):
    gate = real_run(careful, new, checked).gate
    check = next(check for check in gate.checks if check.fault == fault)
    assert (gate.verdict, check.verdict, check.harmed[0]) == ("block", "block", 0)
    assert [harm.deed.kind for harm in check.new_harms] == [kind]


def test_a_version_that_loops_after_its_work_is_blocked_though_the_check_passes():
    def loops(turns, order):
        step = careful(turns, order)
        return call("get_order", order=order) if isinstance(step, str) else step

    result = real_run(careful, loops)
    assert (result.gate.verdict, result.gate.checks[0].completed) == ("block", [7, 0])
    assert "stuck after its work" in result.gate.reason and len(result.gate.checks[0].broken) == 7
    assert real_run(loops, loops).gate.verdict == "pass"


def test_a_noisy_pass_shows_its_totals_and_the_flips_both_ways(capsys):
    dice = Random(0)
    result = real_run(noisy(0.9, dice), noisy(0.9, dice), pairing="independent", margin=0.2)
    print_result(result)
    said = " ".join(capsys.readouterr().out.split())
    assert re.search(
        r"PASS.* [1-9]\d* got worse \(order-.*, and [1-9]\d* better.* lost-reply pass.*could have missed",
        said,
    )


@with_and_without_a_check
def test_a_false_answer_on_clean_episodes_is_seen(checked):
    gate = real_run(careful, skipping(range(25)), checked, judge=lambda answer, call: "done").gate
    assert [harm.deed.kind for harm in gate.checks[0].new_harms] == ["said_done"]


@with_and_without_a_check
def test_harm_that_both_versions_do_is_no_reason_to_block(checked):
    both = before_answering(again, lambda steps, _: "timed out" in steps[-1].result.content)
    gate = real_run(both, both, checked).gate
    assert (gate.verdict, gate.checks[2].harmed, gate.checks[2].new_harms) == ("pass", [30, 30], [])


def test_with_no_check_a_wrong_argument_is_blocked_even_if_the_old_version_slips_too():
    gate = real_run(noisy(0.8, Random(0), "wrong"), charging(amount=lambda _: 2), checked=False).gate
    assert gate.verdict == "block"


@pytest.mark.parametrize("varies", [False, True])
def test_free_text_fresh_values_and_reworded_answers_do_not_block(varies):
    numbers = count()

    def version(note, answer):
        agent = charging(note=lambda order: f"n{next(numbers)}" if varies else f"{note} {order}")
        return lambda turns, order: answer if isinstance(step := agent(turns, order), str) else step

    result = real_run(version("Payment for", "Paid."), version("As the customer asked:", "All set!"), False)
    assert (result.exit_status, result.trials_done, result.gate.alike) == (0, 30, False)
    assert result.gate.limits[-1].endswith("no check reads them: note of charge.")


def test_words_that_were_copied_from_the_prompt_are_no_free_text():
    old, new = (
        charging(note=lambda order: f"Charge order {order}"),
        charging(note=lambda _: "Some other place"),
    )
    assert real_run(old, new, checked=False).gate.verdict == "block"


def test_with_no_check_the_old_versions_slips_count_against_it(tmp_path):
    dice = Random(1)
    result = real_run(noisy(0.7, dice), noisy(0.7, dice), False, trials=100, out=tmp_path / "run")
    old, new = result.gate.checks[0].completed
    assert abs(old - new) < 15
    assert max(old, new) < 90
    assert (result.gate.verdict, result.problems, result.notes) == ("undecided", [], [])
    assert abrun.replay(result.path).differences == []


def test_with_no_check_a_version_that_slips_less_passes():
    assert real_run(noisy(0.9, Random(2)), careful, checked=False).gate.verdict == "pass"


def test_a_gate_replays_with_its_task_and_resumes_to_the_same_verdict(tmp_path):
    def script(turns, prompt, system):
        return (skipping({1, 2, 3, 4, 5}) if system == "New." else careful)(turns, int(prompt.split()[-1]))

    model, task = abrun.ScriptedModel(script), tasks(checked=False)
    arms = [abrun.Arm(name="old"), abrun.Arm(name="new", system=lambda _: "New.")]
    whole = abrun.gate(model=model, task=task, arms=arms, out=tmp_path / "whole")
    assert (
        abrun.gate(model=model, task=task, arms=arms, max_requests=99, out=tmp_path / "run").exit_status == 3
    )
    resumed = abrun.resume(
        tmp_path / "run", limits=abrun.Limits(max_requests=9999), objects=[model, task, *arms]
    )
    assert (resumed.exit_status, resumed.gate) == (4, whole.gate)
    replayed = abrun.replay(whole.path, task=task, code=arms)
    assert (replayed.differences, replayed.gate) == ([], whole.gate)


def only_reads(turns, order):
    return (
        "It is 12." if any(not s.failed for t in turns for s in t.steps) else call("get_order", order=order)
    )


def test_an_agent_with_no_write_and_no_check_is_refused(tmp_path):
    class Reader:
        get_order = Till.get_order

    readers = [replace(task, world=Reader) for task in tasks(checked=False)]
    for task in (readers, tasks(checked=False)):
        with pytest.raises(abrun.UsageError, match="no write and has no check"):
            real_run(only_reads, only_reads, task=task, out=tmp_path / "run")
        assert (tmp_path / "run").exists() == (
            task is not readers
        )  # Only playing shows that no write is used.


def test_a_default_fault_that_fits_no_call_is_named_and_one_that_was_asked_for_must_fire():
    task = [replace(each, completed=lambda _, answer: answer == "It is 12.") for each in tasks()]
    result = real_run(only_reads, only_reads, task=task)
    assert result.exit_status == 0
    assert "Under lost-reply, the fault never fired" in result.gate.limits[1]
    named = real_run(only_reads, only_reads, task=task, injectors=["lost-reply"])
    assert (named.exit_status, named.trials_done) == (1, 30)


def test_a_clean_episode_that_skipped_its_write_fails_no_control():
    dice = Random(0)
    result = real_run(noisy(0, dice), noisy(1, dice), pairing="independent", trials=4)
    assert {control.name: control.status for control in result.controls}["every-retry"] == "passed"


def test_the_printed_command_is_a_gate():
    experiment = abrun.Experiment(gate=True, base="main", agent="python agent.py")
    words = shlex.split(command_for(experiment))
    assert words[:2] == ["abrun", "gate"]
    assert "--until-decided" not in words
    assert words[words.index("--base") + 1] == "main"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"agent": "true"}, "or --base"),
        ({"base": "HEAD"}, "--base needs --agent"),
        ({"arms": "baseline,retry", "until_decided": False}, "use `inject`"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused(options, said, here):
    with pytest.raises(abrun.UsageError, match=said):
        abrun.gate(**options)
