"""A dry run's estimate, in the terminal."""

from textwrap import fill

from abrun.experiment.estimate import Estimate
from abrun.report.text import printable


def describe_estimate(estimate: Estimate) -> str:
    if estimate.cost_usd is None:
        cost = f"unknown: no price for {printable(', '.join(estimate.unpriced_models))}"
    else:
        cost = f"about ${estimate.cost_usd:,.4f}; ${estimate.most_cost_usd:,.4f} at the turn cap"
    lines = [
        f"Dry run, PROJECTED: {estimate.trials:,} trials, {estimate.episodes:,} episodes with any controls.",
        f"  requests  about {estimate.requests:,}; {estimate.most_requests:,} at the turn cap",
        f"  cost      {cost}",
        fill(f"Basis: {estimate.provenance.basis}", 80),
    ]
    return "\n".join(lines)
