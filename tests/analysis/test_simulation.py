"""A quick run of the simulations in benchmarks/. The limits allow for the error of so few studies."""

import pytest

from benchmarks import intervals, pairing


def named(sources):
    return pytest.mark.parametrize("source", sources, ids=lambda source: source.name)


@named(intervals.EQUAL)
def test_false_findings(source):
    assert max(intervals.findings(source, n, 600) for n in (10, 40)) <= 0.07


@pytest.mark.parametrize(("source", "n"), [row[1:] for row in intervals.POWER if row[2] <= 400])
def test_power(source, n):
    t, flips = intervals.peers_power(source, n, 200)
    assert intervals.findings(source, n, 200) >= max(t - 0.1, flips - 0.02)


@named(intervals.NOISY)
def test_coverage(source):
    assert min(intervals.coverage(source, n, 150)[0] for n in (3, 10, 30)) >= 0.91


@named(intervals.RARE)
def test_the_worst_case_allows_for_rare_outcomes(source):
    assert min(intervals.coverage(source, n, 100)[1] for n in (10, 30)) >= 0.95


def test_the_simulation_can_catch_an_interval_that_does_not():
    assert intervals.coverage(intervals.RARE[3], 10, 100)[0] < 0.8


@named([intervals.EQUAL[1], intervals.EQUAL[3], intervals.RARE[3]])
def test_false_findings_when_stopping_early(source):
    assert sum(stop is not None for stop in intervals.stops(source, 100, 400)) <= 0.06 * 400


def test_coverage_of_a_share():
    assert min(intervals.share_coverage(n, 100) for n in intervals.SIZES) >= 0.93


def test_shared_pairing_cuts_both_requests_and_noise():
    requests, variance = pairing.cost("shared", 4, 80)
    their_requests, their_variance = pairing.cost("independent", 4, 80)
    assert requests < 0.8 * their_requests
    assert variance < 0.8 * their_variance
