import itertools
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from abrun.analysis.stats import (
    ShareSums,
    clustered_share,
    holm,
    paired,
    pass_k,
    rate_interval,
    signflip,
)
from abrun.analysis.stats.levels import ALPHA, t_critical


def turns(differences, clusters=None, bound=39, **more):
    return paired(differences, clusters, bound=bound, step=1, **more)


def flattened(groups):
    return [value for group in groups for value in group], [n for n, g in enumerate(groups) for _ in g]


def limits(found):
    return pytest.approx((found.low, found.high))


def test_students_t_is_scipys():
    degrees = 1 / np.linspace(1e-6, 1, 500)
    assert [t_critical(each + 1) for each in degrees] == pytest.approx(stats.t.isf(ALPHA / 2, degrees))


@given(st.lists(st.integers(-40, 40), min_size=1, max_size=10), st.sampled_from([1, 0.1, 1 / 3, 2.5e-6, 977]))
def test_the_p_value_counts_every_flip_of_the_signs(values, scale):
    flips = np.array(list(itertools.product((1, -1), repeat=len(values)))) @ values
    expected = (abs(flips) >= abs(sum(values))).mean()
    assume(scale in (1, 977) or min(map(abs, filter(None, values)), default=1) <= 16)
    assert signflip.p_value([value * scale for value in values]) == pytest.approx(expected)


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (5, 0), (2, 9), (40, 22), (3, 3), (5100, 4900)])
def test_completion_gets_mcnemars_exact_test(wins, losses):
    found = turns([1] * wins + [-1] * losses + [0] * 14, bound=1)
    assert found.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@pytest.mark.parametrize("shift", [0, 0.1, 0.3])
def test_a_large_samples_p_value_is_close_to_the_exact_one(shift, monkeypatch):
    rng = random.Random(1)
    values = [round(rng.gauss(shift * 9, 9)) for _ in range(400)]
    approximate = signflip.p_value(values)
    monkeypatch.setattr(signflip, "_MOST_WORK", 10**12)
    monkeypatch.setattr(signflip, "_MOST_COUNTED", 400)
    exact = signflip.p_value(values)
    assert approximate != exact
    assert approximate == pytest.approx(exact, rel=0.02)


def test_four_large_differences_among_many_small_ones_are_no_finding():
    assert signflip.p_value([5000] * 4 + [3, -3] * 150) == pytest.approx(2 / 2**5, abs=0.005)


def test_a_large_loss_that_cancels_many_wins_leaves_no_finding():
    found = turns([1] * 200 + [-200], bound=300, share=0.8)
    assert (found.mean, found.p_value) == (0, 1)


def test_noisy_data_get_students_interval():
    values = [-3, -1, 0, 1, 2, 3, 9] * 10
    assert tuple(stats.ttest_1samp(values, 0).confidence_interval()) == limits(turns(values))


def test_equal_clusters_get_students_interval_on_their_means():
    means = [-6, -2, 1, 4, 8] * 4
    found = turns(*flattened([[mean - 1, mean, mean + 1] for mean in means]))
    assert tuple(stats.ttest_1samp(means, 0).confidence_interval()) == limits(found)


def test_pairs_that_agree_get_the_sign_tests_width_whatever_the_cap():
    found = turns([1] * 33)
    assert (round(found.low, 2), round(found.high, 2), round(found.unlike, 2)) == (0.79, 1.21, 0.09)
    assert (found.low, found.high) == limits(turns([1] * 33, bound=5))
    assert found.worst_low < 0 < turns([1] * 33, bound=5).worst_low
    lost = turns([-1] * 20, bound=1)
    assert (lost.low, round(lost.high, 2)) == (-1, -0.66)
    assert turns([0] * 20).high > 0.1
    assert turns([1] * 32 + [2]).unlike is None


@pytest.mark.parametrize("difference", [1, 7, 0.001])
def test_no_size_of_difference_is_a_finding_on_five_units(difference):
    five, six = turns([difference] * 50, list(range(5)) * 10), turns([difference] * 6)
    assert five.low < 0 < six.low
    assert six.p_value < 0.05 < five.p_value


@given(
    st.lists(st.lists(st.integers(-3, 11), min_size=1, max_size=6), min_size=1, max_size=40),
    st.sampled_from([None, 0.8]),
)
def test_an_interval_never_claims_more_than_its_test(groups, share):
    values, clusters = flattened(groups)
    found, mirror = (turns([side * v for v in values], clusters, 11, share=share) for side in (1, -1))
    assert -11 <= found.worst_low <= found.low <= found.mean <= found.high <= found.worst_high <= 11
    assert found.low < found.high
    assert found.p_value < 0.05 or found.low <= 0 <= found.high
    assert (-mirror.high, -mirror.low) == limits(found)
    assert mirror.p_value == pytest.approx(found.p_value)


@pytest.mark.parametrize("share", [None, 0.8])
def test_a_metric_without_a_bound_has_no_worst_case_and_no_unit_of_its_own(share):
    values = [1, 2, 0, 1, -1, 3] * 9
    found, scaled = (
        paired([k * v for v in values], None, bound=None, step=k, share=share) for k in (1, 1e-4)
    )
    assert (found.worst_low, found.worst_high) == (None, None)
    assert (scaled.low * 1e4, scaled.high * 1e4) == limits(found)
    assert scaled.p_value == pytest.approx(found.p_value)


@pytest.mark.parametrize("values", [[1, 1, 1], [1, 0, 0, 0], [2, -1, 1, 0, 3, -2]])
def test_the_units_needed_are_about_enough(values):
    times = signflip.units_needed(values, 0.05) / len(values)
    assert turns(values * int(times * 1.15 + 1)).p_value < 0.05 < turns(values * int(times * 0.8)).p_value
    assert signflip.units_needed([1, -1], 0.05) is None


@given(st.lists(st.tuples(st.integers(-13, 13), st.integers(1, 40)), min_size=1, max_size=5))
def test_a_bets_p_value_agrees_with_its_interval_even_when_data_drift(runs):
    found = turns([value for value, repeats in runs for _ in range(repeats)], share=0.8)
    assume(abs(found.p_value - 0.05) > 1e-9)
    assert (found.p_value < 0.05) == (not found.low <= 0 <= found.high)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]
    assert holm([]) == []


def test_a_rate_gets_clopper_pearsons_interval_and_repeats_widen_it():
    successes = [True] * 30 + [False] * 10
    low, high = rate_interval(successes, None)
    assert (low, high) == pytest.approx(stats.binomtest(30, 40).proportion_ci())
    assert rate_interval(successes, [n // 10 for n in range(40)])[0] < low - 0.2


@pytest.mark.parametrize("successes", [0, 8])
def test_all_or_none_get_clopper_pearsons_interval_too(successes):
    found = rate_interval([n < successes for n in range(8)], None)
    assert found == pytest.approx(stats.binomtest(successes, 8).proportion_ci())


def test_pass_k_is_unbiased():
    expected = sum(
        0.7 ** sum(tries) * 0.3 ** (5 - sum(tries)) * pass_k(tries, None)[3]
        for tries in itertools.product((0, 1), repeat=5)
    )
    assert expected == pytest.approx(0.7**3)
    assert pass_k([1, 1, 0, 1, 1], list("aaabb")) == pytest.approx({1: 5 / 6, 2: 2 / 3})
    assert max(pass_k([1] * 50, None)) == 8


def test_a_share_is_less_sure_when_hits_bunch():
    spread = clustered_share([2] * 100, [20] * 100)
    bunched = clustered_share([20] * 10 + [0] * 90, [20] * 100)
    assert spread.mean == bunched.mean == 0.1
    assert bunched.low < 0.06 < 0.08 < spread.low
    assert spread.high < bunched.high


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=30))
def test_a_share_never_has_zero_width(episodes):
    sums = ShareSums()
    for hits, misses in episodes:
        sums.add(hits, hits + misses)
    found = sums.interval()
    if sums.total:
        assert 0 <= found.low <= found.mean <= found.high <= 1
        assert found.low < found.high
    else:
        assert found is None


def test_contrasts_and_shares_of_all_or_none_load_neither_numpy_nor_scipy():
    code = """
import sys
from benchmarks.simulated import compare, episode
noisy = [(episode(6 + n % 4, completed=n > 2), episode(7)) for n in range(300)]
compare(noisy, margin=0.1), compare(noisy, until_decided=True)
from abrun.analysis.stats import rate_interval
rate_interval([True] * 8, None), rate_interval([False] * 2, None)
print({"numpy", "scipy"} & set(sys.modules))
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "set()"
