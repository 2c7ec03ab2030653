"""An estimate, in the terminal."""

from textwrap import fill

from abrun.experiment.estimate import Estimate
from abrun.report.numbers import plural
from abrun.report.text import printable


def describe_estimate(estimate: Estimate) -> str:
    if estimate.cost_usd is None:
        cost = f"unknown: no price for {printable(', '.join(estimate.unpriced_models))}"
    else:
        cost = f"about ${estimate.cost_usd:,.4f}; ${estimate.most_cost_usd:,.4f} at the turn cap"
    cells = "" if estimate.cells is None else f"{estimate.cells:,} cells, "
    lines = [
        f"Dry run, PROJECTED: {cells}{estimate.trials:,} trials, {estimate.episodes:,} episodes with any controls.",
        f"  requests  about {estimate.requests:,}; {estimate.most_requests:,} at the turn cap",
        f"  cost      {cost}",
        *_margin(estimate),
        fill(f"Basis: {estimate.provenance.basis}", 80),
    ]
    return "\n".join(lines)


def describe_projection(estimate: Estimate) -> list[str]:
    """The lines for a run that is under way."""
    cost = "" if estimate.cost_usd is None else f" and ${estimate.cost_usd:,.4f}"
    end, early = " in all", ""
    if (fewest := estimate.fewest_trials) and fewest < estimate.trials:
        end = f" if noise makes it take {estimate.trials:,} trials. Steady versions pass in {fewest:,}, for far less"
        early = ", or less often if the verdict comes early"
    lines = [f"PROJECTED from the clean episodes so far: about {estimate.requests:,} requests{cost}{end}."]
    if estimate.writes:
        times = ", ".join(f"{tool} about {plural(count, 'time')}" for tool, count in estimate.writes.items())
        lines.append(f"These writes will really run: {times}{early}.")
    return lines


def _margin(estimate: Estimate) -> list[str]:
    if not (needed := estimate.trials_for_margin):
        return []
    trials = "; ".join(f"{count:,} {case}" for case, count in needed.items())
    said = f"Trials for two versions to pass a margin of {estimate.margin:g}: about {trials}."
    if estimate.instances is not None and estimate.instances > min(needed.values()):
        said += f" Each of the {estimate.instances:,} cases is played first."
    return [fill(said, 80)]
