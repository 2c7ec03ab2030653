"""Instances are played in a seeded random order, and keep their faults and replies when others come and go."""

from dataclasses import replace

import pytest

import abrun
from abrun.record.store import RunFolder
from benchmarks.gate import careful, tasks

pytestmark = pytest.mark.usefixtures("here")
MODEL = abrun.ScriptedModel(lambda turns, prompt: careful(turns, int(prompt.split()[-1])))


def inject(task, **options):
    return abrun.inject(model=MODEL, task=task, **{"injector": "error", "arms": ["baseline"]} | options)


def played(result):
    return [pair.instance for pair in result.harms[0].trials]


def test_each_round_has_every_instance_in_an_order_that_the_seed_sets():
    names = [task.name for task in tasks(cases=10)]
    first, again, other = (played(inject(tasks(cases=10), trials=20, seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first[:10]) == sorted(first[10:]) == names != first[:10]
    assert played(inject(tasks(cases=10), trials=10, in_order=True)) == names


@pytest.mark.parametrize("named", [True, False])
def test_a_new_instance_at_the_top_loses_no_other_instances_replies(named):
    new, *old = (task if named else replace(task, name="") for task in tasks(cases=9))
    first = inject(old, trials=16, controls=False)
    second = inject([new, *old], trials=18, controls=False, reuse=first.path)
    alone = inject([new], trials=2, controls=False)
    assert (second.reused.replies, second.requests) == (first.requests, pytest.approx(alone.requests, abs=2))
    assert abrun.replay(second.path).differences == []


def test_a_recording_replays_after_an_instance_is_added():
    *old, new = tasks(cases=9)
    for trials in (1, 5, 16):
        assert abrun.replay(inject(old, trials=trials).path, task=[new, *old]).differences == []


def test_a_resume_keeps_the_order():
    task = tasks(cases=10)
    stopped = inject(task, trials=10, max_requests=20)
    resumed = abrun.resume(stopped.path, limits=abrun.Limits(max_requests=999), objects=[MODEL, task])
    assert (
        played(resumed)
        == played(inject(task, trials=10))
        == list(RunFolder(stopped.path).result().design.order["task"])
    )
