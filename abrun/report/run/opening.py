"""What the terminal, the report and a pull request's summary all say first."""

from collections.abc import Iterator

from abrun.record.results import RunResult
from abrun.report.document import Block, Notice
from abrun.report.numbers import listed, plural, usd
from abrun.report.run import origin
from abrun.report.run.caveats import turn_cap_notice
from abrun.report.run.views import compares_versions
from abrun.report.text import code, sentences
from abrun.settings import NO_FAULT

SHOWN_PROBLEMS = 5


def title(result: RunResult) -> str:
    design = result.design
    first, *others = design.arms
    who = "the agent" if result.design.programs else _some(design.models, "models")
    if result.gate:
        return f"May {_some(others, 'versions')} replace {code(first)}?"
    if result.scan:
        return f"Where {who} {'breaks' if len(design.models) == 1 else 'break'}"
    faults = list(
        dict.fromkeys(design.fault(label).injector for label in design.injectors if label != NO_FAULT)
    )
    if not faults:
        return (
            f"{_some(others, 'arms')} against {code(first)}, with no fault"
            if others
            else f"How {who} does with no fault"
        )
    costs = f"the {code(faults[0])} fault costs" if len(faults) == 1 else f"{len(faults)} faults cost"
    if not result.harms and others:
        return f"{_some(others, 'arms')} against {code(first)}, under {_some(faults, 'faults')}"
    if compares_versions(result):
        return f"What {costs}, and how {_some(others, 'versions')} compare{'s' if len(others) == 1 else ''}"
    helps = f", and whether {_some(others, 'fixes')} help{'s' if len(others) == 1 else ''}" if others else ""
    return f"What {costs}{helps}"


def _some(names: list[str], kind: str) -> str:
    return f"{len(names)} {kind}" if len(names) > 2 else " and ".join(map(code, names))


def subtitle(result: RunResult) -> str:
    design = result.design
    models = listed([origin.model_line(result, model) for model in design.models])
    who = f"Your program on {models}" if result.design.programs else f"{models} on {listed(design.tasks)}"
    live = (
        ""
        if origin.is_scripted(result) or result.source != "live"
        else f"; {origin.source_label(result).lower()}"
    )
    trials = plural(result.trials_done, "trial")
    stops = {(c.model, c.task): c.decided_at for c in (*result.harms, *result.comparisons, *result.clean)}
    if stops and all(stops.values()) and (counted := sum(filter(None, stops.values()))) < result.trials_done:
        trials = (
            f"{plural(counted, 'trial')}, and {result.trials_done - counted:,} past the stop that don't count"
        )
    return f"{who}; {trials}{live}"


def notices(result: RunResult) -> Iterator[Block]:
    """Whatever a reader must know before believing a figure."""
    if origin.is_scripted(result) or result.source != "live":
        yield Notice(f"{origin.source_label(result)}.", "warn")
    problems = result.problems
    for number, problem in enumerate(problems[:SHOWN_PROBLEMS]):
        yield Notice(problem if number else f"This result can't be trusted. {problem}", "bad")
    if len(problems) > SHOWN_PROBLEMS:
        yield Notice(
            f"There are {len(problems) - SHOWN_PROBLEMS:,} more such problems; --json lists them.", "bad"
        )
    for warning in (
        origin.state_notice(result),
        *origin.served_model_warnings(result),
        turn_cap_notice(result),
    ):
        if warning:
            yield Notice(warning, "warn")


def credits(result: RunResult) -> list[str]:
    return list(dict.fromkeys(task.credit for task in result.design.about_tasks.values() if task.credit))


def spending(result: RunResult) -> str:
    said = f"Sent {plural(result.requests, 'request')}; cost {usd(result.spent_usd)}"
    if result.unsettled_usd:
        said += f", of which up to {usd(result.unsettled_usd)} is for requests that got no reply and may be billed"
    return sentences(f"{said}.", origin.reuse_notice(result))
