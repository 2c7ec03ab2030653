"""`abrun check` on a run's CSV and reports."""

import csv
import shutil

import pytest
from support.cli import ROOT
from support.runs import edit

from abrun.report.check.files import check_all

FIXTURES = ROOT / "tests/fixtures"


def faults(path):
    (checked,) = (each for each in check_all([path]) if each.status != "skipped")
    return " ".join(checked.faults)


@pytest.fixture
def published(blocked, copy, report):
    run = copy(blocked)
    return report(run, run)


def test_reports_as_written_pass_with_any_line_ending(published):
    assert "8 report files matched" in next(check_all([published])).note
    for file in published.glob("*.*"):
        if file.suffix != ".log":
            file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert faults(published) == ""


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("report.md", "0 of 12", "9 of 12", "report.md has been edited"),
        ("report.html", "0 of 12", "9 of 12", "report.html has been edited"),
        ("summary.md", "BLOCK", "PASS", "summary.md has been edited"),
        ("junit.xml", 'failures="', 'failures="0', "junit.xml has been edited"),
        ("harms.svg", "-100", "-10", "harms.svg has been edited"),
        ("report.md", "<!-- abrun", "<!-- other", "lacks the last line"),
        ("episodes.csv", "only_clean_completed", "both_completed", "has pair_outcome 'both_completed'"),
        ("episodes.csv", ",answered,,false,", ",answered,,true,", "has completed 'true'"),
        ("episodes.csv", ",failed,undone,", ",,undone,", "has symptom ''"),
        ("episodes.csv", ",Done.,", ",Sorry.,", "has answer 'Sorry.'"),
        ("episodes.csv", "trial-0002", "trial-0001", "repeated, or is not in the record"),
        ("episodes.csv", ",turns,", ",rounds,", "has no column turns"),
    ],
)
def test_an_edit_is_refused(published, name, old, new, message):
    edit(published / name, old, new)
    assert message in faults(published)
    assert message in faults(published / name)


def test_a_csv_with_a_row_taken_out_is_refused(published):
    file = published / "episodes.csv"
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
    assert "lacks 1 of the run's episodes" in faults(published)


def test_another_run_s_report_is_refused(published, report, three_pairs):
    shutil.copy(report(three_pairs) / "report.md", published)
    assert "report.md was written from another run" in faults(published)


def test_a_later_version_s_words_and_statistics_refuse_no_report(published, report, monkeypatch):
    monkeypatch.setattr("abrun.analysis.stats.estimates.ALPHA", 0.01)
    monkeypatch.setattr("abrun.analysis.contrasts.ALPHA", 1e-9)
    monkeypatch.setattr("abrun.report.run.opening.title", lambda result: "Other words")
    assert (report(published) / "report.md").read_text() != (published / "report.md").read_text()
    assert faults(published) == ""


@pytest.mark.parametrize("name", ["task", "agent", "stopped"])
def test_format_1_passes_with_its_old_reports_and_with_new_ones(name, tmp_path, report):
    run = shutil.copytree(FIXTURES / f"result-1-{name}", tmp_path / "run")
    assert faults(run) == ""
    assert faults(report(run, run)) == ""


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("report.md", "**1.00** retry", "**2.00** retry", "other figures"),
        ("report.html", "<b>2 of 2</b><span>completed", "<b>1 of 2</b><span>completed", "other figures"),
        ("episodes.csv", ",true,4,", ",true,5,", "has turns '5'"),
    ],
)
def test_format_1_s_edited_reports_are_refused(tmp_path, name, old, new, message):
    run = shutil.copytree(FIXTURES / "result-1-task", tmp_path / "run")
    edit(run / name, old, new)
    assert message in faults(run)
    shutil.copy(FIXTURES / "result-1-agent/report.md", run)
    assert "does not name this run's transcripts" in faults(run)


def test_only_format_1_may_have_a_report_with_no_stamp(tmp_path):
    run = shutil.copytree(FIXTURES / "result-2", tmp_path / "run")
    shutil.copy(FIXTURES / "result-1-task/report.md", run)
    assert "report.md lacks the last line" in faults(run)


@pytest.mark.parametrize(("run", "passes"), [("result-2", True), ("result-3", False)])
def test_only_an_older_run_s_csv_may_count_recovery_in_the_older_way(tmp_path, report, run, passes):
    run = shutil.copytree(FIXTURES / run, tmp_path / "run")
    with (report(run, run) / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        found = [row | {"recovered": "false"} for row in csv.DictReader(file)]

    def write(columns):
        with (run / "episodes.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(found)

    write(list(found[0]))
    assert "has recovered 'false'" in faults(run)
    write([name for name in found[0] if name != "symptom"])
    assert (faults(run) == "") is passes
