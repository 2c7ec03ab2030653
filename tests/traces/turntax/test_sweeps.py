import math

import pytest

from abrun.kernel.vdso import Vdso
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.sweeps import Sweeper

# The original's published tables, each from 200 trials.
PERCENTILES = {"low": (2, 5, 7), "mid": (10, 14, 18), "high": (22, 27, 31)}
MEANS = {0.007: 0.33, 0.02: 1.06, 0.05: 2.73, 0.1: 5.58, 0.2: 10.61, 0.5: 27.18}


@pytest.fixture(scope="module")
def sweep():
    return Sweeper(200).breakeven(Costs())


def test_profiles_agree_with_the_original():
    result = Sweeper(200).stochastic()
    for name, published in PERCENTILES.items():
        profile = result.profiles[name]
        assert (profile.p10, profile.p50, profile.p90) == pytest.approx(published, abs=1)
    assert result.profiles["zero"].mean_turns_saved == 0
    assert result.consistency_check == "ok"


def test_breakeven_agrees_with_its_expectation_and_the_original(sweep):
    for point in sweep.points:
        assert point.expected_turns_saved == pytest.approx(54 * point.h)
        assert abs(point.mean_turns_saved - 54 * point.h) <= 3 * point.standard_error
        if point.h in MEANS:
            assert abs(point.mean_turns_saved - MEANS[point.h]) <= 3 * math.sqrt(2) * point.standard_error
    assert sweep.consistency_check == "ok"


def test_payback_by_regime(sweep):
    zero, real, *_ = sweep.points
    assert set(zero.regimes.values()) == {None}
    sessions = math.ceil(2_800_000 / (real.mean_turns_saved * 0.0054))
    assert real.regimes == {"api-consumer": None, "provider-ships": 1, "self-host": sessions}
    assert real.breakeven_sessions == sessions


def test_seeded():
    assert Sweeper(5, seed=1).stochastic() == Sweeper(5, seed=1).stochastic()
    assert Sweeper(5, seed=1).stochastic().profiles != Sweeper(5, seed=2).stochastic().profiles


def test_without_the_vdso_only_repairs_count():
    result = Sweeper(100, vdso=False).stochastic()
    mid = result.profiles["mid"]
    assert (mid.expected_turns_saved, result.consistency_check) == (4.2, "ok")
    assert abs(mid.mean_turns_saved - 4.2) < 3 * mid.standard_error


def test_a_cache_that_outlives_a_booking_fails_the_check(monkeypatch):
    monkeypatch.setattr(Vdso, "_invalidate", lambda self: None)
    assert Sweeper(10).stochastic().consistency_check == "failed"
