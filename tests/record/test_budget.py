"""A cost cap is never passed, and still gets work done."""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from aiohttp import web
from support.meter import PRICE, Meter
from support.provider import REFUND, follower
from support.runs import REFUNDS, inject

import abrun
from abrun import Limits

PER_TRIAL = 6


@pytest.fixture
def shop(provider, here):
    Path("refunds.py").write_text(REFUNDS)
    provider.script = follower(REFUND)
    return {**provider.keywords, "task": "refunds.py", "price": PRICE, "out": "run"}


def outcomes(result):
    return {
        e.outcome for c in (*result.harms, *result.comparisons) for pair in c.trials for e in pair.episodes
    }


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_replies_concurrency_kills_and_resumes_passes_the_cap(provider, shop, seed):
    random = Random(seed)
    cap, longest = random.choice([0.05, 0.25, 1, 3]), random.choice([100, 3000, 40_000])
    kill_at, child = 0, None

    def length(message):
        return random.randint(1, longest) if random.random() < 0.3 else 20

    def delay(number):
        if number == kill_at:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL)
        return random.random() * 0.01

    meter = Meter(provider, length, delay, bytes_per_token=random.choice([2, 4]))

    def begin_or_resume(concurrency):
        if Path("run/result.json").exists():
            abrun.resume("run", limits=Limits(concurrency=concurrency))
        else:
            inject(**shop, trials=40, max_cost=cap, concurrency=concurrency)

    for killed in (True, random.random() < 0.5, False):
        kill_at = len(provider.requests) + random.randint(2, 25) if killed else 0
        child = multiprocessing.get_context("fork").Process(
            target=begin_or_resume, args=[random.choice([1, 4, 32])]
        )
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        assert meter.bill <= cap
    result = abrun.replay("run")
    assert result.differences == []
    assert meter.bill - 1e-9 <= result.spent_usd <= cap + 1e-9
    assert "cut_off" not in outcomes(result)
    assert meter.bill > 0


def test_a_reply_that_the_budget_cut_short_counts_against_no_arm_and_is_asked_for_again(provider, shop):
    meter = Meter(provider, lambda message: 8000 if message["content"] else 20)
    stopped = inject(**shop, trials=2, max_cost=0.15)
    assert (stopped.exit_status, stopped.trials_done, meter.cut > 0) == (3, 0, True)
    result = abrun.resume("run", limits=Limits(max_cost=5))
    assert (result.state, outcomes(result)) == ("finished", {"answered"})
    assert result.spent_usd == pytest.approx(meter.bill)


def test_a_reply_cut_at_the_models_own_limit_is_its_own_failure(provider, shop):
    Meter(provider, lambda message: 8000 if message["content"] else 20)
    model = abrun.ModelSettings(name=shop.pop("model"), max_tokens=500)
    result = inject(**shop, model=model, max_cost=5)
    assert (result.state, outcomes(result)) == ("finished", {"cut_off"})


def test_a_sensible_cap_wastes_nothing_and_keeps_the_concurrency(provider, shop):
    meter = Meter(provider, lambda message: 300, lambda number: 0.03)
    result = inject(**shop, trials=32, concurrency=16, max_cost=2.5)
    assert (result.state, len(provider.requests), meter.cut) == ("finished", 32 * PER_TRIAL, 0)
    assert provider.most_in_flight >= 12
    assert meter.bill > 1.2


def test_most_of_a_cap_that_runs_out_went_on_whole_trials(provider, shop):
    Meter(provider, lambda message: 8000 if message["content"] else 30, lambda number: 0.005)
    result = inject(**shop, trials=40, max_cost=3)
    assert result.trials_done >= 4  # Each has three answers, of $0.20.


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large: 8192. This model supports at most 4096 completion tokens.",
        "This model's maximum context length is 4096 tokens. However, you requested 8392 tokens.",
    ],
)
def test_a_limit_that_the_server_refuses_as_too_high_fails_no_episode(provider, shop, refusal):
    meter = Meter(provider)

    def narrow(number, request):
        if provider.requests[number - 1].get("max_tokens", 0) > 4096:
            return web.json_response({"error": {"message": refusal}}, status=400)
        return meter(number, request)

    provider.intercept = narrow
    result = inject(**shop, trials=3, max_cost=2)
    assert (result.state, outcomes(result)) == ("finished", {"answered"})
    assert len(provider.requests) == 3 * PER_TRIAL + 1


@pytest.mark.parametrize("cap", [None, 2])
def test_a_request_that_timed_out_shows_in_the_cost(provider, shop, no_waits, cap):
    meter = Meter(provider, delay=lambda number: 5 if number == 2 else 0)
    experiment = abrun.Experiment(
        models=[{"name": shop["model"], "base_url": shop["base_url"], "price": PRICE}],
        tasks="refunds.py",
        trials=1,
        request_timeout=0.5,
        max_cost=cap,
    )
    result = abrun.run(experiment)
    assert result.spent_usd - result.unsettled_usd < meter.bill <= result.spent_usd
    assert abrun.replay(result.path).differences == []


def test_a_server_that_ignores_the_limit_stops_the_run(provider, shop):
    reply = {
        "choices": [{"message": {"content": "Done."}}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 30_000},
    }
    provider.intercept = lambda number, request: web.json_response(reply)
    result = inject(**shop, trials=8, concurrency=8, max_cost=2)
    assert ("can't be kept" in result.stop_reason, len(provider.requests)) == (True, 1)


def test_on_a_quota_that_nobody_told_abrun_of_whole_trials_finish_first(provider, here):
    quota = {"error": {"message": "Quota exceeded: GenerateRequestsPerDay."}}
    provider.latency = 0.01
    provider.intercept = lambda number, request: web.json_response(quota, status=429) if number > 20 else None
    assert inject(**provider.keywords, trials=30).trials_done == 1


def test_a_run_widens_once_a_small_quota_has_no_room_for_another_trial(provider, here):
    provider.latency = 0.05
    beside = []
    provider.intercept = lambda number, request: beside.append(provider.in_flight)
    inject(**provider.keywords, trials=8, controls=False)
    # The first trial takes 11 requests, which leaves too few of 20 for a second.
    assert (max(beside[:11]), max(beside[11:20]) > 2) == (1, True)


def test_a_trials_faults_are_played_side_by_side(provider, here):
    provider.latency = 0.05
    inject(**provider.keywords, trials=1, injector=["alias", "drop", "error"], controls=False)
    assert provider.most_in_flight == 3


def test_a_first_request_that_is_lost_leaves_most_of_the_cap(provider, shop, no_waits):
    provider.intercept = lambda number, request: web.Response(status=504) if number == 1 else None
    result = inject(**shop, max_cost=0.2, trials=1, controls=False)
    assert (result.state, 0 < result.unsettled_usd <= 0.05) == ("finished", True)


def test_a_small_request_cap_goes_to_whole_trials_at_any_concurrency(provider, here):
    provider.latency = 0.005
    assert inject(**provider.keywords, trials=30, concurrency=16, max_requests=45).trials_done == 4


def test_a_run_widens_to_its_usual_concurrency(provider, shop):
    provider.latency = 0.02
    inject(**shop, trials=30)
    assert provider.most_in_flight == 8


@pytest.mark.parametrize("status", [500, 503, 529])
def test_a_provider_that_stays_overloaded_stops_the_run_and_voids_nothing(provider, shop, no_waits, status):
    provider.intercept = lambda number, request: web.Response(status=status) if number > 12 else None
    stopped = inject(**shop, trials=6, concurrency=3)
    assert (stopped.exit_status, "not taking requests" in stopped.stop_reason) == (3, True)
    provider.intercept = None
    result = abrun.resume("run")
    assert (result.comparisons[0].pairs, result.trials_played_again) == (6, 0)


def test_resume_survives_a_patch_upgrade_and_no_other(provider, shop, monkeypatch):
    inject(**shop, trials=2, max_requests=3)
    major, minor, _ = abrun.__version__.split(".")
    monkeypatch.setattr("abrun.experiment.plan.__version__", f"{major}.{int(minor) + 1}.0")
    with pytest.raises(abrun.UsageError, match="version"):
        abrun.resume("run")
    monkeypatch.setattr("abrun.experiment.plan.__version__", f"{major}.{minor}.99")
    assert abrun.resume("run", limits=Limits(max_requests=99)).state == "finished"
