import csv
import re
import tracemalloc
from collections import Counter
from xml.etree import ElementTree

import pytest
from support.cli import ROOT, abrun
from support.reports import adder, counting

from abrun import Task, UsageError, tool
from abrun.record.store import RunFolder
from abrun.report.run.choice import Wanted, pick
from abrun.report.run.publish import write_report
from abrun.report.run.recount import recount


def rows(folder):
    with (folder / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_into_the_run(three_pairs, copy):
    run = copy(three_pairs)
    assert f"Wrote {run / 'report.html'}" in abrun("report", run).stdout
    text = (run / "report.md").read_text()
    questions = ["What the fault cost", "What the fix won back", "What the fix costs on clean episodes"]
    assert re.findall("^## (.*)", text, re.MULTILINE) == [
        "What was run",
        *questions,
        "Pairs",
        "Controls",
        "Caveats",
        "Method",
    ]
    assert three_pairs.command in text
    assert str(run) not in text + (run / "report.html").read_text()
    figures = re.findall(r"!\[.*\]\((.*)\)", text)
    assert figures == ["harms.svg", "effects.svg", "completion.svg"]
    assert all("SCRIPTED" in "".join(ElementTree.parse(run / name).getroot().itertext()) for name in figures)


def test_a_row_adds_up_though_pairs_failed(report, half_gated):
    found = re.findall(
        r"\| tokens \| (\S+) \| (\S+) \| ([-+\d,]+)", (report(half_gated) / "report.md").read_text()
    )
    changes = [[int(cell.replace(",", "")) for cell in row] for row in found]
    assert all(right - left == change for left, right, change in changes)
    assert changes[0][2] == half_gated.harms[0].token_delta.mean


def test_the_method_is_true_of_the_run_s_check(report, make_run):
    def check(world, answer):
        """The answer says that it is done."""
        return "Done" in answer

    run = make_run(adder(), task=counting(completed=check), trials=1, controls=False)
    assert "The answer says that it is done." in (report(run) / "report.md").read_text()
    assert (
        "this command exited with status 0"
        in (report(ROOT / "tests/fixtures/result-1-agent") / "report.md").read_text()
    )


def test_bad_paths(three_pairs, tmp_path):
    assert "is not a run" in abrun("report", tmp_path, status=2).stderr
    (tmp_path / "file").touch()
    assert "Can't write in" in abrun("report", three_pairs.path, "--out", tmp_path / "file", status=2).stderr


def test_the_spreadsheet_has_each_episode_once_with_its_pair_s_outcome(report, half_gated):
    found = rows(report(half_gated))
    assert len({(row["record"], row["injector"], row["arm"]) for row in found}) == len(found) == 16 * 4
    own = [row for row in found if (row["injector"], row["arm"]) == ("alias", "baseline")]
    assert Counter((row["pair_outcome"], row["arms_outcome"], row["completed"]) for row in own) == {
        ("both_completed", "both_completed", "true"): 8,
        ("only_clean_completed", "only_later_arm_completed", "false"): 8,
    }
    assert {(row["source"], row["cost_usd"], row["in_figures"]) for row in found} == {
        ("scripted", "", "true")
    }


def test_the_spreadsheet_has_the_tries_that_no_figure_counts(report, scanned):
    spot = scanned.scan.weak_spots[0]
    own = [row for row in rows(report(scanned)) if (row["injector"], row["arm"]) == (spot.fault, spot.arm)]
    assert len(own) == spot.tries + spot.screening_tries
    assert own[0]["in_figures"] == "false"


def test_the_spreadsheet_has_the_symptom_the_answer_the_run_and_the_seed(report, buggy_shop):
    found = rows(report(buggy_shop))
    row = next(row for row in found if row["injector"] == "error@ship")
    assert [row[name] for name in ("symptom", "deed", "deed_tool", "answer", "run", "seed")] == [
        *("misled", "said_done", "ship", "Paid and shipped. It arrives on 2031-03-14.", "run", "0")
    ]
    assert {row["kind"] for row in found if row["injector"].startswith("placebo")} == {"placebo"}


def test_a_false_belief_is_not_put_in_the_agent_s_mouth(report, buggy_shop):
    """An answer can mislead by keeping quiet, so the finding must not claim that it said so."""
    assert "lets its user believe that it was done" in (report(buggy_shop) / "report.md").read_text()


def test_a_formula_stays_text(report, hostile):
    assert {row["arm"][:4] for row in rows(report(hostile))} == {"base", "'=HY"}


def test_an_edited_number_is_not_published(three_pairs, copy, edit_json):
    run = copy(three_pairs)
    edit_json(run / "result.json", lambda data: data["harms"][0].update(retry_turns_per_error=7.77))
    assert "can't be trusted" in abrun("report", run, status=1).stdout
    text = (run / "report.md").read_text()
    assert "**Retry turns per error:** 1.00" in text
    assert "This result can't be trusted. result.json differs from its episodes" in text
    assert "TRUSTED" in (run / "effects.svg").read_text()


@pytest.mark.parametrize(
    ("requests", "finding"), [(1, "nothing was measured"), (12, "completes 1 of 1 episode")]
)
def test_a_stopped_run(report, make_run, requests, finding):
    text = (report(make_run(max_requests=requests, controls=False)) / "report.md").read_text()
    assert "Stopped after" in text
    assert finding in text


def test_a_control_that_was_never_played_gets_a_row_and_no_pair(three_pairs, tmp_path):
    folder = RunFolder(three_pairs.path)
    run = recount(folder)
    run.result.controls[1].episodes = []
    write_report(folder, run, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert ("control-1" in page, "control-2" in page, "every-retry" in page) == (True, False, True)
    with pytest.raises(UsageError, match="no episode to show"):
        pick(run.result, Wanted(control="every-retry"))


def test_large_results_are_cut_short_in_flat_memory(report, make_run):
    class World:
        @tool(effect="read")
        def add(self, amount: int) -> str:
            return "x" * 1_000_000

    task = Task(prompt="Go.", world=World, completed=lambda *_: True)
    run = make_run(adder(), task=task, injector="error", arms=["baseline"], trials=30, controls=False)
    report(run)  # So that imports are not counted.
    tracemalloc.start()
    out = report(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25_000_000  # The results alone are 60 MB.
    text = (out / "report.html").read_text()
    assert len(text) < 200_000
    assert "[996,000 more characters left out]" in text
