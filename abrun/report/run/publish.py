"""`abrun report`: from a run's folder to its report's files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from abrun.analysis.summary import recompute
from abrun.errors import UsageError
from abrun.files import write_whole
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.replaying import edited_figures
from abrun.report import origin
from abrun.report.choice import Choice, most_telling
from abrun.report.document import Figure, Transcripts, document
from abrun.report.markdown import markdown
from abrun.report.page import render
from abrun.report.sides import Room
from abrun.report.spreadsheet import episodes_csv


@dataclass(frozen=True)
class Budget:
    pairs: int
    size: int


PAGE = Budget(pairs=200, size=1_500_000)
MARKDOWN = Budget(pairs=40, size=200_000)  # GitHub doesn't render a much larger file.
ROOM = Room(characters=1000, lines=20, turns=30)
TIGHT_ROOM = Room(characters=200, lines=6, turns=12)
LARGE_PAIR = 50_000


def counted(folder: RunFolder) -> RunResult:
    """The figures of the recorded episodes. `differences` says where `result.json` has others."""
    result = recompute(folder)
    if result.state != "running":
        result.differences = list(edited_figures(folder.result(), result))
    return result


def write_report(folder: RunFolder, result: RunResult, out: Path) -> list[Path]:
    files = dict(_files(folder, result))
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(out / name, content)
    except OSError as error:
        raise UsageError(f"Can't write in {out}: {error.strerror}. Give another folder with --out.") from None
    return [out / name for name in files]


def _files(folder: RunFolder, result: RunResult) -> Iterator[tuple[str, bytes]]:
    pairs = _transcripts(folder, most_telling(result, PAGE.pairs))
    yield "report.html", render("report.html.j2", report=document(result, _within(PAGE, pairs))).encode()
    report = document(result, _within(MARKDOWN, pairs))
    yield "report.md", markdown(report).encode()
    # A figure gets pasted elsewhere, so it names its own source.
    doubts = "CAN'T BE TRUSTED. " * bool(result.problems) + "UNFINISHED. " * (result.state != "finished")
    source = f"{doubts}{origin.source_label(result)}. {report.subtitle}."
    for blocks in report.sections.values():
        for figure in (block for block in blocks if isinstance(block, Figure)):
            yield f"{figure.name}.svg", render(f"{figure.name}.svg.j2", figure=figure, source=source).encode()
    yield "episodes.csv", episodes_csv(result)


def _transcripts(folder: RunFolder, chosen: list[tuple[int, Choice]]) -> list[tuple[int, Transcripts]]:
    """In one pass over the record, which holds one trial in memory at a time."""
    waiting: defaultdict[str, list[tuple[int, Choice]]] = defaultdict(list)
    for place, choice in chosen:
        waiting[choice.record].append((place, choice))
    found = {}
    for record in folder.trials():
        for place, choice in waiting.pop(record.id, ()):
            sides = choice.sides(record, ROOM)
            found[place] = Transcripts(
                choice, choice.sides(record, TIGHT_ROOM) if sides.size > LARGE_PAIR else sides
            )
        if not waiting:
            break
    return [(place, found[place]) for place, _ in chosen if place in found]


def _within(budget: Budget, pairs: list[tuple[int, Transcripts]]) -> list[Transcripts]:
    """The most telling pairs that fit, in the run's order."""
    sizes = accumulate(pair.sides.size for _, pair in pairs[: budget.pairs])
    kept = dict(pairs[: sum(size <= budget.size for size in sizes)])
    return [kept[place] for place in sorted(kept)]
