import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from abrun.analysis.stats import ShareSums, clustered_share, holm
from abrun.analysis.stats.betting import BettingTest, Wealth
from abrun.analysis.stats.completion import completion_interval
from abrun.analysis.stats.means import Clusters, MeanTest


def lone(values):
    return Clusters(values, [1] * len(values))


def grouped(groups):
    return Clusters([sum(group) for group in groups], [len(group) for group in groups])


def groups_of(values):
    return st.lists(st.lists(values, min_size=1, max_size=6), min_size=1, max_size=40)


def assert_agrees_with_its_p_value(found):
    assume(abs(found.p_value - 0.05) > 1e-9)
    assert found.low < found.high
    assert found.low <= found.mean <= found.high
    assert (found.p_value < 0.05) == (not found.low <= 0 <= found.high)


def test_noisy_symmetric_data_get_students_interval():
    values = [-3, -1, 0, 1, 2, 3, 5] * 10
    found, theirs = MeanTest.of(lone(values), 6).interval(), stats.ttest_1samp(values, 0)
    assert (found.low, found.high) == pytest.approx(theirs.confidence_interval())
    assert found.p_value == pytest.approx(theirs.pvalue)


def test_equal_clusters_get_students_interval_on_their_means():
    means = [-6, -2, 1, 4, 8] * 4
    found = MeanTest.of(grouped([[mean - 1, mean, mean + 1] for mean in means]), 6).interval()
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


def test_one_large_cluster_is_not_outvoted_by_small_ones():
    assert MeanTest.of(grouped([[1] * 500] + [[1]] * 30), 6).p_value() > 0.5


def test_skew_widens_the_side_of_the_rare_outcome():
    values = [1] * 95 + [12] * 5
    found, theirs = (
        MeanTest.of(lone(values), 6).interval(),
        stats.ttest_1samp(values, 0).confidence_interval(),
    )
    assert found.low == pytest.approx(theirs.low)
    assert found.high > theirs.high + 0.2


@pytest.mark.parametrize("difference", [3, 7, 500])
def test_no_size_of_difference_is_a_finding_on_five_pairs(difference):
    assert MeanTest.of(lone([difference] * 5), 6).p_value() > 0.05
    assert MeanTest.of(lone([difference] * 6), 6).p_value() < 0.05


@given(groups_of(st.integers(-3, 11)))
def test_a_means_p_value_agrees_with_its_interval(groups):
    found = MeanTest.of(grouped(groups), 6).interval()
    assert_agrees_with_its_p_value(found)
    mirror = MeanTest.of(grouped([[-value for value in group] for group in groups]), 6).interval()
    assert (mirror.low, mirror.high, mirror.p_value) == pytest.approx(
        (-found.high, -found.low, found.p_value)
    )


@pytest.mark.parametrize(
    ("wins", "losses", "ties"), [(6, 0, 0), (5, 0, 20), (2, 9, 14), (40, 22, 300), (3, 3, 0)]
)
def test_completion_is_mcnemars_exact_test(wins, losses, ties):
    found = completion_interval(lone([1] * wins + [-1] * losses + [0] * ties))
    assert found.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


def test_the_melded_limits_match_sampling_from_their_distributions():
    rng, size = np.random.default_rng(0), 400_000
    found = completion_interval(lone([1] * 12 + [-1] * 2 + [0] * 26))
    low = np.quantile(rng.beta(14, 27, size) * (2 * rng.beta(12, 3, size) - 1), 0.025)
    high = np.quantile(rng.beta(15, 26, size) * (2 * rng.beta(13, 2, size) - 1), 0.975)
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.002)


def test_completion_covers_every_true_difference():
    """Summed over every table of 12 pairs, not sampled."""
    tables = [(wins, losses, 12 - wins - losses) for wins in range(13) for losses in range(13 - wins)]
    found = [
        completion_interval(lone([1] * wins + [-1] * losses + [0] * ties)) for wins, losses, ties in tables
    ]
    for wins in range(21):
        for losses in range(21 - wins):
            chances = stats.multinomial.pmf(tables, 12, np.array([wins, losses, 20 - wins - losses]) / 20)
            assert chances @ [i.low <= (wins - losses) / 20 <= i.high for i in found] >= 0.95


@given(groups_of(st.sampled_from([1, 1, 1, 0, -1])))
def test_completions_p_value_agrees_with_its_interval(groups):
    assert_agrees_with_its_p_value(completion_interval(grouped(groups)))


@given(st.lists(st.tuples(st.integers(-13, 13), st.integers(1, 40)), min_size=1, max_size=5))
def test_a_bets_p_value_agrees_with_its_interval_even_when_data_drift(runs):
    values = [value for value, repeats in runs for _ in range(repeats)]
    assert_agrees_with_its_p_value(BettingTest(values, 11, 0.8).interval())


@pytest.mark.parametrize("chances", [{1: 0.9, -9: 0.1}, {11: 0.5, -11: 0.5}, {-1: 11 / 12, 11: 1 / 12}])
def test_the_bet_is_fair_when_the_mean_is_zero(chances):
    def expected_wealth(history):
        if len(history) < 7:
            return sum(chance * expected_wealth([*history, value]) for value, chance in chances.items())
        wealth = Wealth(11, 1)
        for value in history:
            wealth.add(value)
        return np.exp(wealth.log)

    assert expected_wealth([]) == pytest.approx(1)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]
    assert holm([]) == []


def test_a_share_of_single_calls_is_close_to_clopper_pearson():
    found = clustered_share([1] * 30 + [0] * 270, [1] * 300)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(30, 300).proportion_ci(), abs=0.001)


def test_a_share_is_less_sure_when_hits_bunch():
    spread, bunched = (
        clustered_share([2] * 100, [20] * 100),
        clustered_share([20] * 10 + [0] * 90, [20] * 100),
    )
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


def test_scipy_loads_on_first_use_and_scipy_stats_never():
    code = """
import sys
from benchmarks.simulated import compare, episode
print("numpy" in sys.modules)
compare([(episode(7), episode(6)), (episode(9), episode(6))])
print("scipy.stats" in sys.modules)
"""
    root = __file__.rsplit("tests", 1)[0]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split() == ["False"] * 2
