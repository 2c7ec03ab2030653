"""`--reuse` pays only for the requests that changed."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.provider import REFUND, follower
from support.runs import REFUNDS, edit

import abrun
from abrun import Experiment, Limits, UsageError


@pytest.fixture
def run(provider, here):
    Path("refunds.py").write_text(REFUNDS)
    provider.script = follower(REFUND)

    def start(out, settings=(), **keys):
        provider.requests.clear()
        model = {"name": "openai/x", "base_url": f"{provider.url}/v1", "price": {"input": 1, "output": 2}}
        keys = {
            "models": model | dict(settings),
            "tasks": "refunds.py",
            "trials": 2,
            "controls": False,
        } | keys
        return abrun.run(Experiment(**keys), out=out)

    start("first")
    return start


def test_the_same_run_again_is_free_and_stands_alone(provider, run):
    second = run("second", reuse="first")
    assert (provider.requests, second.requests, second.spent_usd, second.reused.replies) == ([], 0, 0, 12)
    assert second.comparisons == abrun.replay("first").comparisons
    assert abs((datetime.now(UTC) - datetime.fromisoformat(second.reused.oldest)).total_seconds()) < 600
    shutil.rmtree("first")
    assert abrun.replay("second", task="refunds.py").differences == []


def test_replies_keep_their_age_through_a_chain_of_runs(run, monkeypatch):
    second = run("second", reuse="first")
    monkeypatch.setattr("time.time", lambda: 4e9)
    third = run("third", reuse="second")
    assert (third.reused.oldest, third.reused.newest) == (second.reused.oldest, second.reused.newest)


def test_only_what_changed_is_paid_for(provider, run):
    edit("refunds.py", '"refunded"', '"refunded in full"')
    result = run("second", reuse="first", trials=3)
    assert (len(provider.requests), result.reused.replies) == (3 + 3 + 6, 3 + 3)
    assert abrun.replay("second").differences == []


def test_a_task_that_has_moved_in_the_matrix_keeps_its_replies(run):
    Path("other.py").write_text(REFUNDS.replace("in full", "now"))
    assert run("second", reuse="first", tasks=["other.py", "refunds.py"]).reused.replies == 12


@pytest.mark.parametrize("settings", [{"temperature": 0.3}, {"max_tokens": 999}, {"params": {"top_p": 0.5}}])
def test_a_model_that_is_asked_differently_gets_no_old_reply(provider, run, settings):
    assert (run("second", settings, reuse="first").reused.replies, len(provider.requests)) == (0, 12)


def test_an_edited_reply_is_not_reused(provider, run):
    edit("first/cassettes/trial-0001.json", "is booked", "is lost")
    assert (run("second", reuse="first").reused.replies, len(provider.requests)) == (11, 1)


def test_a_resume_goes_on_reusing_from_any_folder(provider, run, monkeypatch):
    edit("refunds.py", '"refunded"', '"refunded in full"')
    assert run("second", reuse="first", max_requests=1).exit_status == 3
    monkeypatch.chdir("first")
    result = abrun.resume("../second", limits=Limits(max_requests=99))
    assert (len(provider.requests), result.reused.replies) == (6, 6)


@pytest.mark.parametrize("name", ["nowhere", "refunds.py", "second"])
def test_what_is_no_earlier_run_is_refused_and_leaves_nothing(run, name):
    with pytest.raises(UsageError, match="--reuse"):
        run("second", reuse=name)
    assert not Path("second").exists()
