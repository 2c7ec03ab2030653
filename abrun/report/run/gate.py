"""The two files that a run with a margin writes for CI: `junit.xml` and `summary.md`."""

from collections.abc import Iterator
from xml.etree import ElementTree

from abrun.record.figures.gate import Gate
from abrun.record.results import RunResult
from abrun.record.store import RunFolder
from abrun.report.document import Document
from abrun.report.numbers import out_of
from abrun.report.render.markdown import markdown
from abrun.report.run import origin
from abrun.report.run.ranking import views
from abrun.report.run.report import report
from abrun.report.run.stamp import write_stamped
from abrun.report.run.verdict import condition_name, flipped_cases, warnings, why_no_verdict
from abrun.report.text import printable

_MOST_CASES = 100


def write_gate(folder: RunFolder, result: RunResult) -> None:
    write_stamped(folder, folder.path, files(result, report(result)))


def files(result: RunResult, document: Document) -> dict[str, str]:
    """The summary is the top of the document's brief form."""
    if result.gate is None:
        return {}
    return {
        "junit.xml": _junit(result, result.gate),
        "summary.md": markdown(document.brief()._replace(sections=())),
    }


def _junit(result: RunResult, gate: Gate) -> str:
    cases = list(_cases(result, gate))
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.find("failure") is not None for case in cases)),
        "errors": str(sum(case.find("error") is not None for case in cases)),
    }
    suites = ElementTree.Element("testsuites", counts, name="abrun")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="abrun gate", skipped="0")
    suite.extend(cases)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _cases(result: RunResult, gate: Gate) -> Iterator[ElementTree.Element]:
    """Undecided is a failure, as in the exit status: a skipped test would show as green."""
    found = views(result)
    for check in gate.checks:
        flips = [
            f"{case.name}: {case.went_well[0]} and then {out_of(case.went_well[1], len(case.trials))} went well; "
            f"{case.what_happened}."
            for case in flipped_cases([check], found)[:_MOST_CASES]
        ]
        detail = [*warnings(result, [check]), *flips]
        yield _case(condition_name(result, check), check.verdict, check.reason, detail)
    if why := why_no_verdict(result):
        yield _case("the run itself", "error", why, [*result.problems, origin.state_notice(result)])
    elif all(check.verdict != gate.verdict for check in gate.checks):
        yield _case("all conditions together", gate.verdict, gate.reason, [])


def _case(name: str, outcome: str, reason: str, detail: list[str]) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname="abrun.gate", name=printable(name))
    if outcome == "pass":
        holder = ElementTree.SubElement(case, "system-out")
    else:
        tag = "error" if outcome == "error" else "failure"
        holder = ElementTree.SubElement(case, tag, type=outcome, message=printable(reason))
    holder.text = printable("\n".join([reason, *detail]))
    return case
