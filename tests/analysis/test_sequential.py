import math
import random
from collections import Counter

import pytest
from scipy import optimize

from abrun.analysis.stats.sequential import TwoSidedTest, best_stake, log_wealth, p_value


def chance_of_a_finding(chances, looks, alpha):
    """Exactly, over every order of the outcomes, looking after each."""
    going, found = {(0,) * len(chances): 1.0}, 0.0
    for _ in range(looks):
        following = Counter()
        for counts, chance in going.items():
            for position, each in enumerate(chances.values()):
                following[tuple(n + (i == position) for i, n in enumerate(counts))] += chance * each
        going = {
            counts: chance
            for counts, chance in following.items()
            if p_value(list(zip(chances, counts, strict=True)), -min(chances)) >= alpha
        }
        found += sum(following.values()) - sum(going.values())
    return found


@pytest.mark.parametrize("chances", [{1: 0.9, -9: 0.1}, {1: 0.5, -1: 0.5}, {-1: 11 / 12, 11: 1 / 12}])
@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_looking_after_every_unit_keeps_the_error_rate(chances, alpha):
    assert alpha / 4 < chance_of_a_finding(chances, 150, alpha) <= alpha


@pytest.mark.parametrize("chances", [{1: 0.9, -9: 0.1}, {30: 0.5, -30: 0.5}, {-1: 11 / 12, 11: 1 / 12}])
def test_the_two_sided_bet_is_fair_when_the_mean_is_zero(chances):
    def expected_wealth(history):
        if len(history) < 7:
            return sum(chance * expected_wealth([*history, value]) for value, chance in chances.items())
        test = TwoSidedTest(11)
        test.add(*history)
        return math.exp(log_wealth(test._gains.items(), 0.9 / 11))

    assert expected_wealth([]) == pytest.approx(1)


@pytest.mark.parametrize("growth", [0, 0.02])
def test_differences_past_the_usual_bound_keep_the_error_rate(growth):
    rng = random.Random(0)

    def finds():
        test = TwoSidedTest(None)
        for trial in range(100):
            test.add(rng.choice((-1, 1)) * rng.choice((0, 11, 12, 40)) * (1 + growth) ** trial)
            if test.p_value < 0.05:
                return True
        return False

    assert sum(finds() for _ in range(300)) <= 0.05 * 300


@pytest.mark.parametrize(("wins", "ties", "losses"), [(9, 80, 4), (3, 40, 0), (0, 30, 0)])
def test_the_best_stake_gives_the_likelihood_ratio(wins, ties, losses):
    def log_likelihood(*chances):
        return sum(n * math.log(p) for n, p in zip((wins, ties, losses), chances, strict=True) if n)

    total = wins + ties + losses
    at_minus_a_tenth = optimize.minimize_scalar(
        lambda win: -log_likelihood(win, 0.9 - 2 * win, win + 0.1), bounds=(0, 0.45), options={"xatol": 1e-9}
    )
    ratio = log_likelihood(wins / total, ties / total, losses / total) + at_minus_a_tenth.fun
    gains = [(1.1, wins), (0.1, ties), (-0.9, losses)]
    assert log_wealth(gains, best_stake(gains, 0.9)) == pytest.approx(ratio, rel=1e-5)


def test_no_evidence_and_overwhelming_evidence():
    assert p_value([], 1) == pytest.approx(1)
    assert (p_value([(-1, 10**6)], 1), p_value([(1, 10**6)], 1)) == (1, 0)
