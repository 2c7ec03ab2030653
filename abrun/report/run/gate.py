"""The two files that a run with a margin writes for CI: `junit.xml` and `summary.md`."""

from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.report.document import Document
from abrun.report.render.markdown import markdown
from abrun.report.run.report import report
from abrun.report.run.stamp import write_stamped
from abrun.report.run.verdict import junit


def write_gate(folder: RunFolder, result: RunResult) -> None:
    write_stamped(folder, folder.path, files(result, report(result)))


def files(result: RunResult, document: Document) -> dict[str, str]:
    """The summary is the top of the document's brief form."""
    if result.gate is None:
        return {}
    return {
        "junit.xml": junit(result, result.gate),
        "summary.md": markdown(document.brief()._replace(sections=())),
    }
