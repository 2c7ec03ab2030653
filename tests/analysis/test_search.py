import random
from statistics import fmean

import pytest

from abrun.analysis.search import TryOutcome, finished, progress
from abrun.settings import DEFAULT_TRIALS_OF_A_SCAN


def scan(chances, noise, seed=0):
    """Each cell breaks with its own chance, and the clean episode with `noise`."""
    rng, tries = random.Random(seed), {cell: [] for cell in range(len(chances))}
    for trial in range(1, DEFAULT_TRIALS_OF_A_SCAN + 1):
        clean_broke = rng.random() < noise
        for cell, each in progress(tries).items():
            if each.active:
                tries[cell].append(TryOutcome(trial, clean_broke, rng.random() < chances[cell]))
        if finished(tries, trial, 1):
            break
    return progress(tries), tries


def size(tries):
    return 1 - fmean(not t.severity for t in tries) / fmean(not t.by_chance for t in tries)


def test_an_agent_without_noise_is_settled_in_few_tries():
    found, tries = scan([1, 1] + [0] * 30, 0)
    assert [(found[cell].state, len(tries[cell])) for cell in (0, 2)] == [("confirmed", 10), ("left", 2)]
    assert [each.trial for each in found[0].measured] == list(range(3, 11))


@pytest.mark.parametrize(("chance", "least_found"), [(0.8, 0.9), (0.5, 0.35)])
def test_it_finds_weak_spots_at_their_true_size(chance, least_found):
    scans = [scan([1 - 0.9 * (1 - chance)] * 4 + [0.1] * 28, 0.1, seed)[0] for seed in range(120)]
    named = [{cell: s for cell, s in found.items() if s.state == "confirmed"} for found in scans]
    sizes = [size(spots[cell].measured) for spots in named for cell in spots if cell < 4]
    assert len(sizes) >= least_found * 4 * len(scans)
    assert fmean(sizes) == pytest.approx(chance, abs=0.06)
    assert fmean(max(spots, default=0) >= 4 for spots in named) <= 0.05


def test_an_agent_that_fails_half_the_time_has_no_weak_spot():
    scans = (scan([0.5] * 24, 0.5, seed)[0] for seed in range(60))
    assert sum(any(s.state == "confirmed" for s in found.values()) for found in scans) <= 3


def test_an_agent_that_always_fails_is_soon_left():
    found, tries = scan([1] * 4, 1)
    assert (found[0].state, len(tries[0])) == ("left", 6)


def test_a_tool_that_is_never_called_is_waited_for_until_each_instance_has_played():
    assert [finished({"unused": []}, trials, 20) for trials in (19, 20)] == [False, True]


def test_the_grids_of_a_matrix_share_the_error_rate():
    tries = {"cell": [TryOutcome(trial, by_chance=0, severity=1) for trial in range(1, 11)]}
    assert [progress(tries, grids)["cell"].state for grids in (1, 12)] == ["confirmed", "confirming"]
