import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun.report import numbers
from abrun.report.numbers import count, duration, fixed, percent, signed, usd


@pytest.mark.parametrize("say", [count, duration, fixed, percent, signed, usd, numbers.p_value])
def test_unknown_is_never_zero(say):
    assert say(None) == "unknown"


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (fixed(1), "1.00"),
        (fixed(0.5, 0), "0.5"),
        (fixed(-0.0), "0.00"),
        (signed(1234.5), "+1,234.50"),
        (usd(0), "$0.00"),
        (usd(0.0054), "$0.0054"),
        (usd(0.000003), "$0.000003"),
        (usd(-12), "-$12.00"),
        (percent(0.9999), "99.99%"),
        (percent(1), "100%"),
        (duration(0.0125), "12.5 ms"),
    ],
)
def test_formats(said, expected):
    assert said == expected


@given(st.floats(1e-8, 1e9), st.sampled_from([1, -1]), st.integers(0, 4))
def test_only_zero_reads_as_zero(size, sign, places):
    assert float(fixed(sign * size, places).replace(",", "")) * sign > 0
