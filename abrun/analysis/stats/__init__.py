"""Intervals and tests on plain numbers. docs/statistics.md gives the reasons for each."""

from abrun.analysis.stats.estimates import paired
from abrun.analysis.stats.levels import ALPHA, holm
from abrun.analysis.stats.shares import ShareSums, clustered_share, pass_k, rate_interval

__all__ = ["ALPHA", "ShareSums", "clustered_share", "holm", "paired", "pass_k", "rate_interval"]
