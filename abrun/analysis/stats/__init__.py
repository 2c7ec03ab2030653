"""Intervals and tests on plain numbers. docs/statistics.md gives the reasons for each.

NumPy and SciPy load on first use, so a command that computes no interval doesn't wait for them.
"""

from abrun.analysis.stats.levels import ALPHA, holm
from abrun.analysis.stats.shares import ShareSums, clustered_share

__all__ = ["ALPHA", "ShareSums", "clustered_share", "holm"]
