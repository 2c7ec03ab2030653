import csv
import json
import re
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.browser import NARROW, WIDE, chromium, opened, overflows
from support.cli import abrun

from abrun.record.store import RunFolder
from abrun.report.document import Document, Paragraph
from abrun.report.markdown import markdown
from abrun.report.publish import counted, write_report
from abrun.report.tables import Table
from abrun.report.text import printable

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def browser(matrix):
    # The matrix comes first, since its server needs an event loop and playwright holds this thread's.
    with chromium() as browser:
        yield browser


@pytest.fixture
def report(tmp_path):
    def write(run):
        folder = RunFolder(getattr(run, "path", run))
        write_report(folder, counted(folder), tmp_path / "report")
        return tmp_path / "report"

    return write


def rows(folder):
    with (folder / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_into_the_run(three_pairs, copy):
    run = copy(three_pairs)
    assert f"Wrote {run / 'report.html'}" in abrun("report", run).stdout
    text = (run / "report.md").read_text()
    sections = [
        "Effects",
        "Completion",
        "Controls",
        "Cost",
        "Transcripts",
        "Method and provenance",
        "Caveats",
    ]
    assert re.findall("^## (.*)", text, re.MULTILINE) == sections
    assert three_pairs.command in text
    assert str(run) not in text + (run / "report.html").read_text()
    figures = re.findall(r"!\[.*\]\((.*)\)", text)
    assert figures == ["effects.svg", "completion.svg"]
    assert all("SCRIPTED" in "".join(ElementTree.parse(run / name).getroot().itertext()) for name in figures)


def test_a_row_of_costs_adds_up_though_pairs_were_gated_out(report, half_gated):
    found = re.search(
        r"\| tokens \| (\S+) \| (\S+) \| (\S+) \|", (report(half_gated) / "report.md").read_text()
    )
    first, second, saved = (int(cell.replace(",", "")) for cell in found.groups())
    assert first - second == saved == half_gated.comparisons[0].token_delta.mean


def test_bad_paths(three_pairs, tmp_path):
    assert "is not a run" in abrun("report", tmp_path, status=2).stderr
    (tmp_path / "file").touch()
    assert "Can't write in" in abrun("report", three_pairs.path, "--out", tmp_path / "file", status=2).stderr


@pytest.mark.parametrize("width", [WIDE, NARROW])
@pytest.mark.parametrize("run", ["three_pairs", "none_comparable", "matrix", "hostile"])
def test_the_page_fits_and_loads_nothing(browser, report, request, run, width):
    with opened(browser, report(request.getfixturevalue(run)) / "report.html", width=width) as page:
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert not overflows(page)
        assert page.locator(".pair").count()


def test_the_prefix_unfolds_and_the_marks_show(browser, report, three_pairs):
    with opened(browser, report(three_pairs) / "report.html") as page:
        pair = page.locator(".pair").first
        assert pair.locator(".turn .badge").all_inner_texts()[:4] == ["FAULT", "INVALID", "FAULT", "REPAIRED"]
        assert pair.locator(".diverges").is_visible()
        assert not pair.get_by_text("refundable").is_visible()
        pair.get_by_text("The prompt and 3 shared turns").click()
        assert pair.get_by_text("refundable").is_visible()


def test_the_forest_plot_draws_the_interval_on_its_axis(browser, report, half_gated):
    c = half_gated.comparisons[0]
    done = c.completion_delta
    expected = [(c.turn_delta.low, c.turn_delta.high), (-100 * done.high, -100 * done.low)]
    with opened(browser, report(half_gated) / "report.html") as page:
        for number, ends in enumerate(expected):
            reach = float(page.locator(".axis").nth(number).locator("text").last.text_content())
            line = page.locator(".effect line").nth(number)
            drawn = [(float(line.get_attribute(end)[:-1]) / 50 - 1) * reach for end in ("x1", "x2")]
            assert drawn == pytest.approx(ends, abs=reach / 1000)


@pytest.mark.parametrize(("name", "background"), [("report.html", "body"), ("effects.svg", "rect")])
def test_light_and_dark(browser, report, three_pairs, name, background):
    file, brightness = report(three_pairs) / name, []
    for dark in (False, True):
        with opened(browser, file, dark=dark) as page:
            style = f"getComputedStyle(document.querySelector('{background}'))"
            colour = page.evaluate(f"{style}.{'fill' if background == 'rect' else 'backgroundColor'}")
            brightness.append(int(re.search(r"\d+", colour)[0]))
    assert brightness[0] > 240 > 30 > brightness[1]


def test_hostile_text_stays_text(browser, report, hostile):
    out = report(hostile)
    rendered = re.sub(r'<img src="\w+\.svg".*?>', "", GITHUB.render((out / "report.md").read_text()))
    (out / "markdown.html").write_text(f'<meta charset="utf-8">{rendered}')
    for name in ("report.html", "markdown.html"):
        with opened(browser, out / name) as page:
            text = page.locator("body").text_content()
            assert "<script>alert(1)</script><img src=x onerror=alert(2)> [link](http" in text
            assert r"**bold** `` ` | a \| b $x$ :smile: [red]r[/red] \x1b[31m" in text
            assert r"<b>arm</b> | *m* \x1b[2J" in page.locator("h1").text_content()
            assert not page.locator("script, a[href*='//'], img").count()
    assert '("x") <b>arm' in "".join(ElementTree.parse(out / "effects.svg").getroot().itertext())
    assert {row["arm"][:4] for row in rows(out)} == {"base", "'=HY"}


@given(st.text("ab1 \n\t\\`*_[]()<>!|&~$#:/.-+=;\x1b", min_size=1).filter(str.strip))
def test_any_text_comes_through_markdown_as_it_is(text):
    report = Document("t", "s", [], "f", [], {"S": [Paragraph(text), Table(["h"], [[text]])]})
    tokens = [token for token in GITHUB.parse(markdown(report)) if token.type == "inline"]
    for token in (tokens[-3], tokens[-1]):
        assert [(child.type, child.content) for child in token.children] == [
            ("text", " ".join(printable(text).split()))
        ]


def test_the_spreadsheet_has_each_episode_once(report, matrix):
    found = rows(report(matrix))
    assert len(found) == 3 * 3 * 10 + 3 * 2
    assert len({(row["record"], row["injector"], row["arm"]) for row in found}) == len(found)
    first = found[0]
    assert (first["source"], first["turns"], first["completed"], first["cost_usd"]) == (
        "scripted",
        "7",
        "true",
        "",
    )


def test_an_edited_number_is_not_published(three_pairs, copy, edit_json):
    run = copy(three_pairs)
    edit_json(run / "result.json", lambda data: data["comparisons"][0].update(retry_turns_per_error=7.77))
    assert "can't be trusted" in abrun("report", run, status=1).stdout
    text = (run / "report.md").read_text()
    assert "- **1.00** retry turns per error" in text
    assert "This result can't be trusted. result.json differs from its episodes" in text
    assert "TRUSTED" in (run / "effects.svg").read_text()


@pytest.mark.parametrize(("kept", "finding"), [(0, "nothing was measured"), (2, "in the 2 pairs where both")])
def test_a_killed_run(report, half_gated, copy, edit_json, kept, finding):
    run = copy(half_gated)
    edit_json(run / "result.json", lambda data: data.update(state="running", comparisons=[], trials_done=0))
    lines = (run / "trials.jsonl").read_text().splitlines(keepends=True)
    (run / "trials.jsonl").write_text("".join(lines[1 : 2 * kept : 2]) + lines[-1][:50])
    text = (report(run) / "report.md").read_text()
    assert f"Unfinished: the run was killed or is still going, after {kept} of 16 trials." in text
    assert finding in text


def enlarged(run, trials, change=lambda record: None):
    """The run, unfinished, with its first trial copied many times."""
    folder = RunFolder(run)
    record = next(folder.trials())
    (run / "trials.jsonl").write_text("")
    (run / "result.json").write_text(
        json.dumps(json.loads((run / "result.json").read_text()) | {"state": "running"})
    )
    for trial in range(1, trials + 1):
        copied = replace(record, id=f"t{trial}", trial=trial)
        change(copied)
        folder.append(copied)
    return run


def test_many_pairs_make_a_small_page_that_keeps_the_odd_one(report, half_gated, copy):
    def one_odd_pair(record):
        record.play("alias", "fak").episode.completed = record.trial != 900

    out = report(enlarged(copy(half_gated), 1000, one_odd_pair))
    for name, most, shown in (("report.html", 1_500_000, 200), ("report.md", 300_000, 40)):
        text = (out / name).read_text()
        assert len(text) < most
        assert f"This shows {shown} of the run" in text
        assert "alias, trial 900" in text
    assert len(rows(out)) == 2000


def test_large_results_are_cut_short_in_flat_memory(report, half_gated, copy):
    def large_result(record):
        step = next(record.plays[0].episode.steps)
        step.result = replace(step.result, content="x" * 1_000_000)

    run = enlarged(copy(half_gated), 30, large_result)
    report(half_gated)  # So that imports are not counted.
    tracemalloc.start()
    out = report(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15_000_000
    text = (out / "report.html").read_text()
    assert len(text) < 500_000
    assert "[999,000 more characters left out]" in text
