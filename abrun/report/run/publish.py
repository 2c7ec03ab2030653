"""`abrun report`: from a run's folder to its report's files."""

from pathlib import Path

from abrun.record.store import RunFolder
from abrun.report.render.html import figure_files, page
from abrun.report.render.markdown import markdown
from abrun.report.run import gate, origin, pairs
from abrun.report.run.recount import Recount
from abrun.report.run.report import report
from abrun.report.run.spreadsheet import episodes_csv
from abrun.report.run.stamp import FIGURES, write_stamped
from abrun.report.text import sentences


def write_report(folder: RunFolder, run: Recount, out: Path) -> list[Path]:
    result = run.result
    first = folder.trial(run.trials[0].id).plays if run.trials else []
    prompt = next((play.episode.prompt for play in first if play.episode.prompt), "")
    document = report(result, prompt=prompt, pairs=pairs.blocks(folder, run))
    source = sentences(
        "CAN'T BE TRUSTED." if result.problems else "",
        "" if result.state == "finished" else "UNFINISHED.",
        f"{origin.source_label(result)}. {document.subtitle}.",
    )
    files = {
        "report.html": page(document),
        "report.md": markdown(document),
        **dict(figure_files(document, source)),
        "episodes.csv": episodes_csv(run),
        **gate.files(result, document),
    }
    written = write_stamped(folder, out, files)
    if out.resolve() == folder.path.resolve():
        for name in FIGURES - files.keys():  # An earlier report's, which `abrun check` would refuse.
            (out / name).unlink(missing_ok=True)
    return written
