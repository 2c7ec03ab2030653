"""A quick run of the simulations in benchmarks/."""

import pytest

from benchmarks import intervals, pairing


def named(sources):
    return pytest.mark.parametrize("source", sources, ids=lambda source: source.name)


@named(intervals.COVERAGE)
def test_coverage(source):
    for n in (3, 10, 30):
        assert intervals.coverage(source, n, 200)[0] >= 0.93


@named(intervals.NOISY)
def test_width(source):
    assert intervals.coverage(source, 100, 50)[2] <= 1.25


def test_the_simulation_catches_the_plain_t_interval():
    assert intervals.coverage(intervals.COVERAGE[1], 10, 200)[1] < 0.5


@named([intervals.NULLS[0], intervals.BEYOND_REACH, intervals.NULLS[-1]])
def test_false_findings(source):
    assert intervals.false_findings(source, 60, 200) <= 0.05


def test_coverage_of_a_share():
    assert min(intervals.share_coverage(n, 300) for n in intervals.SIZES) >= 0.93


def test_shared_pairing_cuts_both_requests_and_noise():
    requests, variance = pairing.cost("shared", 4, 80)
    their_requests, their_variance = pairing.cost("independent", 4, 80)
    assert requests < 0.8 * their_requests
    assert variance < 0.8 * their_variance
