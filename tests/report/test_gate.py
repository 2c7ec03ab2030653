from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.reports import adder, counting

from abrun.report.run import gate
from abrun.report.run.report import report


def files(result):
    return gate.files(result, report(result))


def suite(result):
    return ElementTree.fromstring(files(result)["junit.xml"].encode()).find("testsuite")


def test_a_block_fails_the_condition_that_caused_it(blocked):
    written = ElementTree.parse(blocked.path / "junit.xml").find("testsuite")
    failures = {case.get("name"): case.find("failure") for case in written}
    assert failures["error"].get("type") == "block"
    assert "=case <11> | @x" in failures["error"].text
    assert int(written.get("failures")) == sum(failure is not None for failure in failures.values())


def test_the_summary_is_short_and_lists_the_flipped_cases(blocked):
    text = (blocked.path / "summary.md").read_text()
    assert "**BLOCK." in text.split("\n\n")[2]
    assert len(text.splitlines()) < 40
    assert ">=case &lt;0&gt; | @\u200bx</td>" in MarkdownIt().enable("table").render(text)
    assert "And 2 more" in text


@pytest.fixture(scope="module")
def passed(make_run):
    return make_run(adder(), task=counting(), injector="error", margin=0.3, trials=15, controls=False)


def test_a_pass_fails_nothing(passed):
    assert passed.exit_status == 0
    assert (suite(passed).get("failures"), suite(passed).get("errors"), len(suite(passed))) == ("0", "0", 2)
    assert "**PASS." in files(passed)["summary.md"]


def test_undecided_is_not_green(make_run):
    result = make_run(adder(), task=counting(), injector="error", margin=0.05, trials=2, controls=False)
    assert {failure.get("type") for failure in suite(result).iter("failure")} == {"undecided"}
    assert "more trials would decide it" in files(result)["summary.md"]


@pytest.mark.parametrize("change", [{"state": "stopped"}, {"flaws": ["The check is \x00 flaky."]}])
def test_a_run_that_is_unfinished_or_untrusted_never_reads_as_a_pass(passed, change):
    result = passed.model_copy(update=change)
    assert suite(result).get("errors") == "1"
    assert "PASS" not in files(result)["summary.md"]


def test_without_a_margin_there_are_no_such_files(three_pairs):
    assert not (three_pairs.path / "junit.xml").exists()
