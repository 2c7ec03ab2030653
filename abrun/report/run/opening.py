"""The top of a run's document: its title, the warnings, and who did what."""

from collections.abc import Iterator
from textwrap import shorten
from typing import NamedTuple

from abrun.record.results import RunResult
from abrun.report.document import Notice, Table, TableCell, Text
from abrun.report.numbers import listed, plural
from abrun.report.run import finding, method, origin
from abrun.report.run.views import View, compares_versions
from abrun.report.text import code, sentences, uncoded
from abrun.settings import NO_FAULT

_PROBLEMS, _FAULTS, _ARMS, _PROMPT_CHARACTERS = 3, 13, 8, 160


def title(result: RunResult) -> str:
    design = result.design
    first, *others = design.arms
    faults = list(
        dict.fromkeys(design.fault(label).injector for label in design.injectors if label != NO_FAULT)
    )
    if result.gate:
        return f"May {_some(others, 'versions')} replace {code(first)}?"
    if result.scan:
        return "Where the agent breaks"
    if others and not (faults and result.harms):
        under = f"under {_some(faults, 'faults')}" if faults else "with no fault"
        return f"{_some(others, 'arms')} against {code(first)}, {under}"
    if not faults:
        return "How the agent does with no fault"
    costs = (
        f"What the {code(faults[0])} fault costs" if len(faults) == 1 else f"What {len(faults)} faults cost"
    )
    s = "s" if len(others) == 1 else ""
    if compares_versions(result):
        return f"{costs}, and how {_some(design.arms if others[2:] else others, 'versions')} compare{s}"
    return f"{costs}, and whether {_some(others, 'fixes')} help{s}" if others else costs


def _some(names: list[str], kind: str) -> str:
    return f"{len(names)} {kind}" if len(names) > 2 else " and ".join(map(code, names))


class _Subject(NamedTuple):
    """What was tested, in the words for a user's program or in those for abrun's own loop."""

    in_short: str
    agent: str
    tasks: str


def _subject(result: RunResult) -> _Subject:
    design = result.design
    models = listed([origin.model_line(result, model) for model in design.models])
    if programs := [f"“{command}”" for command in design.programs]:
        agent = f"The {'programs' if programs[1:] else 'program'} {listed(programs)}, on {models}."
        return _Subject(f"Your program on {models}", agent, plural(sum(design.instances.values()), "case"))
    tasks = listed([f"{task} ({plural(design.instances[task], 'instance')})" for task in design.tasks])
    agent = f"The model {models}, calling tools in abrun's own loop."
    return _Subject(f"{models} on {listed(design.tasks)}", agent, tasks)


def subtitle(result: RunResult) -> str:
    trials = plural(result.trials_done, "trial")
    stops = {(c.model, c.task): c.decided_at for c in origin.contrasts(result)}
    if stops and all(stops.values()) and (counted := sum(filter(None, stops.values()))) < result.trials_done:
        trials = f"{plural(counted, 'trial')}, and {result.trials_done - counted:,} more that don't count"
    live = f"; live, {result.started[:10]}" if _is_live(result) else ""
    return f"{_subject(result).in_short}; {trials}{live}"


def _is_live(result: RunResult) -> bool:
    return result.source == "live" and not origin.is_scripted(result)


def notices(result: RunResult) -> Iterator[Notice]:
    """Whatever a reader must know before believing a figure."""
    if not _is_live(result):
        yield Notice(f"{origin.source_label(result)}.", "warn")
    problems = result.problems
    for number, problem in enumerate(problems[:_PROBLEMS]):
        yield Notice(problem if number else f"This result can't be trusted. {problem}", "bad")
    if rest := problems[_PROBLEMS:]:
        yield Notice(f"There are {len(rest):,} more such problems; --json lists them.", "bad")
    if state := origin.state_notice(result):
        yield Notice(f"{state} The figures cover the finished trials, and may change.", "warn")
    warnings = *origin.substitution_notices(result), origin.reuse_notice(result), _turn_cap_notice(result)
    yield from (Notice(warning, "warn") for warning in warnings if warning)


def _turn_cap_notice(result: RunResult) -> str:
    clean = result.clean_episodes
    if not (capped := sum(each.capped for each in clean)):
        return ""
    said = f"{capped:,} of {plural(sum(each.episodes for each in clean), 'clean episode')} hit the turn cap"
    if why := next((each.capped_error for each in clean if each.capped_error), None):
        return f"{said}. {why}"
    return f"{said}, so the cap may be too low for this task. Raise it with --max-turns."


def setup(result: RunResult, prompt: str, lead: View | None) -> Table:
    """Who did what, under which fault and with which fix."""
    design, subject = result.design, _subject(result)
    like = ", such as" if sum(design.instances.values()) > 1 else ":"
    example = shorten(prompt[: 4 * _PROMPT_CHARACTERS], _PROMPT_CHARACTERS, placeholder=" …")
    arms = [Text(_about_arm(result, arm), label=f"{arm}:") for arm in design.arms[:_ARMS]]
    rows: dict[str, TableCell] = {
        "Agent": subject.agent,
        "Task": f"{subject.tasks}{like} “{example}”" if prompt else subject.tasks,
        "Faults" if design.injectors[1:] else "Fault": _faults(result, lead),
        "Versions" if compares_versions(result) else "Arms (fixes)": arms if arms[1:] else "",
        "Trials": _trials(result),
        "Symptoms": uncoded(method.judging(result)),
        "Spending": uncoded(sentences(method.spending(result), method.writes(result, 100))),
    }
    return Table([], [row for row in rows.items() if row[1]])


def _faults(result: RunResult, lead: View | None) -> list[Text]:
    """The leading contrast's fault comes first, with the tool that it struck."""
    targets = {lead.contrast.fault: lead.contrast.target} if lead else {}
    faults = [label for label in dict.fromkeys([*targets, *result.design.injectors]) if label != NO_FAULT]
    lines = [
        Text(f"{uncoded(finding.event(result, label, targets.get(label)))}.", label=f"{label}:")
        for label in faults[:_FAULTS]
    ]
    return [*lines, Text(f"Also {listed(faults[_FAULTS:], 30)}.")] if faults[_FAULTS:] else lines


def _about_arm(result: RunResult, arm: str) -> str:
    about = result.design.about_arms.get(arm)
    if about is None:
        return ""
    return about.description or (about.agent if about.agent and about.agent != arm else "")


def _trials(result: RunResult) -> str:
    if result.scan:
        return (
            "A trial plays the task with no fault, and again for each cell. Cells that break get more tries."
        )
    how = "with the fault, and without it (its clean twin)" if result.harms else "in each arm"
    return f"A trial plays the task {how}. Two such episodes make a pair."
