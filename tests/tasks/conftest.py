import pytest

import abrun
from abrun.record.store import RunFolder


@pytest.fixture
def run(here):
    """A small run with no controls, and each of its episodes by (trial, fault, arm)."""

    def start(task, model, **options):
        model = abrun.ScriptedModel(model) if callable(model) else model
        usual = {"injector": "none", "arms": ["baseline"], "trials": 1, "controls": False, "in_order": True}
        result = abrun.inject(task=task, model=model, **usual | options)
        trials = RunFolder(result.path).trials()
        return result, {(t.trial, play.fault, play.arm): play.episode for t in trials for play in t.plays}

    return start


@pytest.fixture
def episode_of(run):
    def play(task, model, **options):
        (episode,) = run(task, model, **options)[1].values()
        return episode

    return play
