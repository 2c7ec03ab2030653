"""What a reader needs to check a run: how it was done, and what it cost."""

import hashlib
from collections.abc import Callable, Iterator
from operator import attrgetter
from statistics import fmean

from abrun.analysis.stats.pairs import counts
from abrun.analysis.stats.totals import known, tokens
from abrun.provenance import Measured, Projected
from abrun.record.results import Comparison, EpisodeSummary, Interval, RunResult
from abrun.report import finding, origin
from abrun.report.numbers import UNKNOWN, count, duration, plural, usd
from abrun.report.tables import Cell, Table

_Say = Callable[[float | None], str]
_PAIRING = {
    "shared": "shared: within a trial the arms get the same model replies until they diverge",
    "independent": "independent: each arm samples the model by itself",
}

DEFINITIONS = (
    "A turn is one model response, the final answer included. Completion is a check of the world's end "
    "state, never the model's word. Retry turns per error is the difference in turns over the injected "
    "errors that the first arm met, in pairs where the fault fired and both arms completed. The recovery "
    "rate is the share of episodes with an injected error in which the first arm re-sent the call correctly."
)


def method(result: RunResult) -> Table:
    return Table([], [[name, value] for name, value in _facts(result)])


def _facts(result: RunResult) -> Iterator[tuple[str, str]]:
    experiment, design = result.experiment, result.design
    yield "Source", origin.source_label(result)
    yield "Status", _status(result)
    for model, route in design.routes.items():
        yield "Model", f"{origin.model_line(result, model)}; endpoint: {route.endpoint}"
    for settings in experiment.models:
        if chosen := settings.model_dump(include={"temperature", "max_tokens"}, exclude_none=True):
            yield (
                "Sampling",
                f"{settings.name}: {', '.join(f'{key} {value}' for key, value in chosen.items())}",
            )
    yield "Tasks", ", ".join(f"{t} ({plural(design.instances.get(t, 1), 'instance')})" for t in design.tasks)
    yield "Faults", ", ".join(_faults(result))
    yield "Arms", ", ".join(design.arms)
    yield "Pairing", _PAIRING[experiment.pairing]
    planned = f"{'at most ' * experiment.until_decided}{result.trials_planned:,}"
    yield (
        "Trials",
        f"{result.trials_done:,} of {planned}; seed {experiment.seed}; turn cap {experiment.max_turns:,}",
    )
    yield "Intervals", _intervals(result)
    yield "Started", result.started
    yield "Versions", ", ".join(f"{name} {version}" for name, version in result.versions.items())
    for name, sha in design.sources.items():
        if sha not in result.versions.values():
            yield f"SHA-256 of {name}", sha
    yield "SHA-256 of transcripts", transcripts_sha(result)


def _status(result: RunResult) -> str:
    provenance = result.provenance
    if isinstance(provenance, Measured):
        return f"MEASURED: {provenance.disclosure}"
    if isinstance(provenance, Projected):
        return f"PROJECTED from {provenance.basis}"
    return f"PENDING on {provenance.blocked_on}"


def _faults(result: RunResult) -> Iterator[str]:
    for fault in result.experiment.injectors:
        target = f" on {fault.target}" * bool(fault.target)
        chance = f" with probability {fault.probability:g}" * (fault.probability < 1)
        yield f"{fault.name}{target}{chance}{' at every retry' * fault.every_retry}"


def _intervals(result: RunResult) -> str:
    if result.experiment.until_decided:
        return "95%, anytime-valid: they hold wherever the run stopped"
    clustered = any(instances > 1 for instances in result.design.instances.values())
    return f"95%, for a sample of fixed size{', clustered by task instance' * clustered}"


def transcripts_sha(result: RunResult) -> str:
    """One value to quote: over the pairs' `transcript_sha`, a line each, in the order of `result.json`."""
    episodes = (episode for c in result.comparisons for pair in c.trials for episode in pair.episodes)
    return hashlib.sha256("".join(f"{episode.transcript_sha}\n" for episode in episodes).encode()).hexdigest()


def cost(result: RunResult) -> Table:
    several = len(result.comparisons) > 1
    rows: list[list[Cell]] = []
    for c in result.comparisons:
        for number, row in enumerate(_costs(c)):
            rows.append(["" if number else finding.label(result, c), *row] if several else row)
    header = ["comparison"] * several + ["per episode", *finding.arm_names(result), "saved", "95% interval"]
    return Table(header, rows, range(1 + several, len(header)))


def _costs(c: Comparison) -> Iterator[list[Cell]]:
    """Over the pairs behind the saving, so that each row adds up."""
    gated = [pair for pair in c.trials if counts(pair) and pair.both_completed]
    measures: list[tuple[str, _Say, Callable[[EpisodeSummary], float | None], Interval | None]] = [
        ("tokens", count, tokens, c.token_delta),
        ("cost", usd, attrgetter("cost_usd"), c.cost_delta),
        ("model time", duration, attrgetter("model_seconds"), c.seconds_delta),
    ]
    for name, say, measure, saved in measures if gated else ():
        by_arm = (known([measure(pair.episodes[side]) for pair in gated]) for side in (0, 1))
        means = [say(fmean(values) if values else None) for values in by_arm]
        saving = [say(saved.mean), f"{say(saved.low)} to {say(saved.high)}"] if saved else [UNKNOWN] * 2
        yield [name, *means, *saving]


def spending(result: RunResult) -> str:
    prices = [
        f" {model} is priced at ${price.input:g} in and ${price.output:g} out per million tokens."
        for model, route in result.design.routes.items()
        if (price := route.price)
    ]
    total = "its cost is unknown" if result.spent_usd is None else f"cost {usd(result.spent_usd)}"
    return f"The whole run sent {plural(result.requests, 'request')} and {total}.{''.join(prices)}"
