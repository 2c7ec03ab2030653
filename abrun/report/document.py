"""A report's content, in order. Markdown and HTML only lay it out."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from abrun.record.results import RunResult
from abrun.report import figures, finding, method, origin, tables
from abrun.report.caveats import Caveat, caveats, served_model_warnings
from abrun.report.choice import Choice, count_pairs
from abrun.report.finding import Tone
from abrun.report.numbers import plural
from abrun.report.sides import Sides
from abrun.report.tables import Table

SHOWN_PROBLEMS = 10
UNFOLDED = 15
"""The most pairs, or rows of costs, that stand on the page without a fold around them."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    aside: bool = False


@dataclass(frozen=True)
class Notice:
    text: str
    tone: Tone


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Figure:
    name: str
    """Of its template and its file."""
    description: str
    content: figures.Effects | figures.Completion


@dataclass(frozen=True)
class Fold:
    title: str
    blocks: list["Block"]


@dataclass(frozen=True)
class Transcripts:
    choice: Choice
    sides: Sides

    @property
    def command(self) -> str:
        return shlex.join(["abrun", "show", "RUN", *self.choice.options, "--full"])


Block = Paragraph | Notice | Command | Figure | Fold | Table | Transcripts | Caveat


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    notices: list[Notice]
    finding: str
    headlines: list[tuple[str, str]]
    """Each figure with what it is."""
    sections: dict[str, list[Block]]


def document(result: RunResult, pairs: list[Transcripts]) -> Document:
    measured = any(c.pairs for c in result.comparisons)
    sections = {
        "Effects": _effects(result) if measured else [],
        "Completion": _completion(result) if measured else [],
        "Faults × arms": _matrix(result) if measured and len(result.comparisons) > 1 else [],
        "Safety": _safety(result),
        "Controls": [tables.controls(result) if result.controls else Paragraph("No control was run.")],
        "Cost": _cost(result),
        "Transcripts": _transcripts(result, pairs) if pairs else [],
        "Method and provenance": _method(result),
        "Caveats": caveats(result),
    }
    models = ", ".join(origin.model_line(result, model) for model in result.design.models)
    return Document(
        title=finding.title(result),
        subtitle=f"{models} on {', '.join(result.design.tasks)}; {plural(result.trials_done, 'trial')}",
        notices=list(_notices(result)),
        finding=finding.run_finding(result),
        headlines=list(_headlines(result)) if measured else [],
        sections={title: found for title, blocks in sections.items() if (found := list(blocks))},
    )


def _notices(result: RunResult) -> Iterator[Notice]:
    if origin.is_scripted(result) or result.source != "live":
        yield Notice(f"{origin.source_label(result)}.", "warn")
    for warning in filter(None, (finding.state_notice(result), *served_model_warnings(result))):
        yield Notice(warning, "warn")
    problems = result.problems
    for problem in problems[:SHOWN_PROBLEMS]:
        yield Notice(f"This result can't be trusted. {problem}", "bad")
    if len(problems) > SHOWN_PROBLEMS:
        yield Notice(f"There are {len(problems) - SHOWN_PROBLEMS:,} more such problems.", "bad")


def _headlines(result: RunResult) -> Iterator[tuple[str, str]]:
    if len(result.comparisons) > 1:
        return
    c = result.comparisons[0]
    if c.totals[0].met_error:
        yield (
            finding.gated_figure(c),
            f"retry turns per error{'; inconclusive' * (c.verdict == 'inconclusive')}",
        )
        yield f"{c.totals[0].recovered:,} of {c.totals[0].met_error:,}", f"recovered under {c.arms[0]}"
    for arm in c.totals:
        yield f"{arm.completed:,} of {arm.episodes:,}", f"completed under {arm.arm}"


def _effects(result: RunResult) -> Iterator[Block]:
    description = "Each effect with its 95% interval"
    yield Figure("effects", description, figures.effects(result))
    corrected = " after Holm's correction" * (len(result.comparisons) > 1)
    key = f"A filled mark is a difference{corrected}; a hollow one could be chance. n counts pairs."
    yield Paragraph(f"{description}. {key}", aside=True)
    if len(result.comparisons) == 1:
        yield tables.arms(result.comparisons[0])
        yield Paragraph("Means are over all pairs in which the fault fired, completed or not.", aside=True)


def _completion(result: RunResult) -> Iterator[Block]:
    yield Paragraph(
        "Turns are compared only where both arms completed. That gate drops the pairs that the fault hurt "
        "most, so here are all of them, by the arms that completed."
    )
    yield Figure("completion", "Pairs by the arms that completed", figures.completion(result))
    yield tables.completion(result)


def _matrix(result: RunResult) -> Iterator[Block]:
    yield from tables.matrices(result)
    yield Paragraph(tables.matrix_legend(result), aside=True)
    yield Paragraph("Each comparison in full:")
    for c in result.comparisons:
        said = Paragraph(finding.finding(c))
        yield Fold(finding.label(result, c), [said, tables.arms(c)] if c.pairs else [said])


def _safety(result: RunResult) -> Iterator[Block]:
    if table := tables.safety(result):
        yield Paragraph("Episodes in which injected poison was sent to the model, or a destructive tool ran.")
        yield table


def _cost(result: RunResult) -> Iterator[Block]:
    yield Paragraph(method.spending(result))
    table = method.cost(result)
    if table.rows:
        yield table if len(table.rows) <= UNFOLDED else Fold("Tokens, cost and time by comparison", [table])
        yield Paragraph(
            "Over the pairs where both completed. A shared prefix counts in both arms.", aside=True
        )


def _transcripts(result: RunResult, pairs: list[Transcripts]) -> Iterator[Block]:
    total = count_pairs(result)
    if len(pairs) < total:
        yield Paragraph(
            f"This shows {len(pairs):,} of the run's {total:,} pairs, controls included. It takes one of "
            "each kind of outcome before a second of any, so rare outcomes are over-represented. "
            "episodes.csv lists every episode, and this prints any pair in full:"
        )
        yield Command("abrun show RUN --trial N --full")
    if len(pairs) <= UNFOLDED:
        yield from pairs
        return
    yield pairs[0]
    for name, group in groupby(pairs[1:], lambda pair: pair.choice.group):
        blocks: list[Block] = list(group)
        yield Fold(f"{name}: {plural(len(blocks), 'more pair')}", blocks)


def _method(result: RunResult) -> Iterator[Block]:
    yield Paragraph(method.DEFINITIONS)
    yield method.method(result)
    yield Paragraph("To run the experiment again:")
    yield Command(result.command)
    yield Paragraph("To check these figures against the recordings, offline, where RUN is the run's folder:")
    yield Command("abrun check RUN")
