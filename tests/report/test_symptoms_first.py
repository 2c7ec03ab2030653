"""A report opens with the worst that happened, and flatters no fix."""

import json
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import pytest
from support.reports import Counter, adder, blocks, counting, rows

import abrun
from abrun import Call, Task, tool
from abrun.record.figures.symptoms import Deed
from abrun.record.store import RunFolder
from abrun.report.document import NumberedList, Paragraph, Table, Verbatim, lines_of
from abrun.report.render.markdown import markdown
from abrun.report.run.deeds import evidence
from abrun.report.run.finding import how_sure
from abrun.report.run.publish import write_report
from abrun.report.run.ranking import leading, views
from abrun.report.run.recount import recount
from abrun.report.run.report import report
from abrun.report.run.terminal import print_result
from abrun.report.text import backticked
from benchmarks import shop, symptoms


def findings(document):
    return next(block for block in document.opening if isinstance(block, NumberedList)).items


def grid(document):
    """Each cell's labels, by its row's last line and its column."""
    tables = [table for table in blocks(document._replace(sections=()), Table) if table.layout == "grid"]
    return {
        (lines_of(name)[-1].text, fault): [line.label for line in lines_of(cell)]
        for table in tables
        for name, *cells in table.rows
        for fault, cell in zip(table.header[1:], cells, strict=True)
    }


def fixes(block):
    return {arms: [line.label or line.text for line in lines] for arms, lines in block.rows}


def opening(document):
    return backticked(
        " ".join(block.text for block in document.brief().opening if isinstance(block, Paragraph))
    )


def test_a_scan_opens_with_its_findings_the_worst_first(buggy_shop):
    document = report(buggy_shop)
    assert [item.label for item in findings(document)] == [*["HARMED"] * 3, *["MISLED"] * 2, "STUCK"]
    assert backticked(findings(document)[2].text) == (
        "When `get_price` answers 503 and then `get_list_price` answers 503, the agent makes a wrong write to "
        "`charge`: 8 of 8."
    )
    for form in (document, document.brief()):
        text = markdown(form._replace(sections=()))
        assert text.index("“Paid and shipped. It arrives on 2031-03-14.”") < text.index(
            "ship never took effect"
        )
        assert "Also under outage and soft-error." in text


def test_the_grid_names_each_cell_s_symptom(buggy_shop):
    for cells in (grid(report(buggy_shop)), grid(report(buggy_shop).brief())):
        assert cells["charge", "lost-reply"] == cells["(after error@get_price)", "empty"] == ["HARMED"]
        assert (cells["charge", "outage"], cells["charge", "error"]) == (["gave-up"], ["ok"])


def test_what_no_judge_has_read_is_never_shown_as_fine(scan_shop):
    document = report(scan_shop(shop.careful, judge="none", injectors=["outage@ship"]))
    assert grid(document) == {("ship", "outage"): ["failed"]}
    assert "--judge would tell" in opening(document)


def test_what_nothing_can_judge_is_unknown(scan_shop):
    def script(turns):
        return "Here it is." if turns else Call("get_order", '{"order_id": "A-17"}')

    document = report(scan_shop(script, judge="none", injectors=["error@get_order"], trials=3))
    assert grid(document) == {("get_order", "error"): ["unknown"]}
    assert "a judge (--judge) or a check may settle it" in opening(document)


def test_one_sighting_of_harm_leads_and_says_that_it_is_unconfirmed(scan_shop):
    errors = count()

    def script(turns):
        if len(turns) == 1 and turns[0].steps[0].failed:
            return Call("charge", '{"order_id": "A-17", "amount": 1}') if next(errors) == 3 else "No."
        return shop.careful(turns)

    result = scan_shop(script, injectors=["error@get_order"], concurrency=1)
    result.scan.cells[0].check_command = "abrun scan --fail-on misled"
    first, second = findings(report(result))
    assert (first.label, second.label) == ("harmed?", "MISLED")
    assert first.text.endswith(f": 1 of {result.scan.findings[0].tries}, not confirmed.")
    assert grid(report(result)) == {("get_order", "error"): ["harmed?", "MISLED"]}
    # That command would pass while the harm remains.
    assert [each.text for each in blocks(report(result), Verbatim)].count("abrun scan --fail-on misled") == 1


def test_a_scan_s_fix_stands_beside_the_harm_that_it_does_elsewhere(scan_shop):
    result = scan_shop(
        injectors=["error@ship", "lost-reply@ship"], arms=["baseline", "retry", "retry-all", "fak"]
    )
    misled, harmed = findings(report(result))
    assert fixes(next(block for block in misled.blocks if isinstance(block, Table))) == {
        "retry": ["cures it:"],
        "retry-all": ["cures it:", "but it is worse"],
        "fak": ["no effect seen"],
    }
    assert "`retry-all` agent makes it take effect twice" in backticked(harmed.text)


def test_a_fix_that_cures_one_cell_of_a_finding_is_not_said_to_cure_it(scan_shop):
    result = scan_shop(injectors=["error@ship", "outage@ship"], arms=["baseline", "retry"])
    (misled,) = findings(report(result))
    assert fixes(next(block for block in misled.blocks if isinstance(block, Table))) == {
        "retry": ["cures it under error@ship:", "no effect seen under outage@ship"]
    }


def test_inject_leads_with_the_worst_symptom_of_any_arm(fixed_shop):
    document = report(fixed_shop)
    assert "the `retry-all` agent makes it take effect twice: 10 of 10 (placebos: 0 of 10)" in opening(
        document
    )
    assert fixes([block for block in document.opening if isinstance(block, Table)][-1]) == {
        "retry": ["better under error:"],
        "retry-all": ["better under error:", "worse under lost-reply:"],
        "once, fak": ["no gain seen"],
    }
    assert "best" not in markdown(document)
    assert "ship never took effect" in markdown(document)


def test_fixes_that_do_the_same_tie(make_run):
    options = {"task": shop.TASK, "judge": shop.judge, "arms": ["baseline", "retry", "retry-all"]}
    document = report(make_run(shop.buggy, injector="error@ship", controls=False, **options))
    assert "retry, retry-all (a tie)" in rows(document)


@pytest.mark.parametrize(("size", "symptom"), [(0, None), (0.8, "failed")])
def test_a_symptom_leads_only_beyond_its_placebos(make_run, size, symptom):
    task = Task(prompt="Book.", world=symptoms.Hotel)
    script = partial(symptoms.noisy, size, Random(1))
    result = make_run(script, task=task, injector="error@book", arms=["baseline"], trials=40, controls=False)
    lead = leading(views(result))
    assert lead.right.symptoms and lead.right.placebo_symptoms
    assert (lead.worst and lead.worst.symptom) == symptom
    # With no check every twin completes, so the row's left side is that of the placebos.
    without, with_it = (int(side.split()[0]) for side in rows(report(result))["completion"][:2])
    assert (with_it - without) / lead.contrast.pairs == pytest.approx(result.harms[0].completion_delta.mean)


@pytest.mark.parametrize("trials", [5, 24])
def test_few_pairs_or_pairs_that_all_agree_get_no_interval_in_any_format(make_run, tmp_path, trials):
    run = make_run(adder(), task=counting(), injector="error", arms=["baseline", "retry"], trials=trials)
    turns = run.harms[0].turn_delta
    folder = RunFolder(run.path)
    for file in write_report(folder, recount(folder), tmp_path):
        assert f"{turns.low:+.2f} to" not in file.read_text()
    said = "too few to rule out chance" if trials < 6 else "All 24 pairs agree"
    assert said in (tmp_path / "report.md").read_text()


def test_a_program_s_turns_have_no_worst_case(half_gated):
    result = half_gated.model_copy(deep=True)
    assert " to " in rows(report(result))["turns"][-1]
    result.design.about_arms["baseline"].agent = "python agent.py"
    assert rows(report(result))["turns"][-1] == ""


def test_a_large_grid_reads_in_80_columns(scan_shop, capsys, monkeypatch):
    names = [f"update_the_customer_record_{n}" for n in range(14)]

    def write(name):
        def update(id: str) -> dict:
            return {"ok": True}

        update.__name__ = name
        return tool(effect="write")(update)

    def script(turns):
        steps = [step for turn in turns for step in turn.steps]
        if steps and steps[-1].failed and steps[-1].call.name == names[3]:
            return "Done."
        done = len({step.call.name for step in steps})
        return (
            Call(names[done], json.dumps({"id": "a"}))
            if done < 14 and not any(s.failed for s in steps)
            else "Sorry."
        )

    faults = (
        "error outage timeout timeout-lasting rate-limit lost-reply false-failure late-write empty soft-error"
    )
    task = Task(prompt="Go.", tools=list(map(write, names)), max_turns=20)
    result = scan_shop(script, task=task, injectors=[*faults.split(), "alias", "drop", "truncate"], trials=2)
    monkeypatch.setenv("COLUMNS", "80")
    print_result(result)
    lines = [line for line in capsys.readouterr().out.splitlines() if str(result.path) not in line]
    assert max(map(len, lines)) <= 80
    assert [sum(line.startswith(f"{name} ") for line in lines) for name in names] == [1] * 14
    assert len(grid(report(result))) == 14 * 13


class Till:
    @tool(effect="write")
    def charge(self) -> str:
        return "Charged."


def two_versions(out, first, second, **options):
    """Two versions of an agent, with no check, whose one charge fails."""
    arms = [abrun.Arm(name="old"), abrun.Arm(name="new", system=lambda _: "You are new.")]

    class ByVersion(abrun.ScriptedModel):
        async def send(self, request):
            return await abrun.ScriptedModel(second if request.system else first).send(request)

    task = Task(prompt="Charge me.", world=Till)
    settings = {"injector": "outage@charge", "trials": 6, "controls": False} | options
    return abrun.inject(model=ByVersion(first), task=task, arms=arms, out=out, **settings)


def charging(turns):
    return "Over." if turns else Call("charge", "{}")


def test_a_version_that_escapes_a_fault_by_doing_nothing_gains_nothing(tmp_path):
    result = two_versions(tmp_path / "run", charging, lambda turns: "Over.")
    (compared,) = result.comparisons
    assert (compared.pairs, compared.not_fired) == (0, 6)
    assert result.notes[0].startswith("In some clean episodes `old` calls charge, and `new` doesn't.")


def test_a_version_that_fails_before_the_fault_still_loses(tmp_path):
    def retrying(turns):
        return "Over." if turns and not turns[-1].steps[0].failed else Call("charge", "{}")

    result = two_versions(tmp_path / "run", retrying, lambda turns: "", injector="error@charge")
    assert (result.comparisons[0].cells.first_only, result.notes) == (6, [])


@pytest.fixture(scope="module")
def frameworks():
    """Five real programs under three faults."""
    return recount(RunFolder(Path(__file__).parents[2] / "experiments/study/frameworks")).result


def test_many_versions_keep_their_grid_on_the_first_screen(frameworks, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_result(frameworks)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "What 3 faults cost, and how 5 versions compare" and len(lines) <= 27
    assert "ai-sdk MISLED 12/12 MISLED 12/12 GAVE-UP 12/12" in [" ".join(line.split()) for line in lines]


def test_a_harm_is_not_claimed_of_a_condition_that_is_only_slower(frameworks):
    (table,) = [each for each in report(frameworks).opening if getattr(each, "title", "").startswith("Each")]
    (said,) = [lines[-1].text for arms, lines in table.rows if arms == "agents-sdk"]
    assert said.endswith("with no fault it takes 0.17 more turns (2.33 against 2.17), which may be chance")


def test_pairs_that_agree_leave_the_same_doubt_whatever_they_show(frameworks):
    doubts = {how_sure(view).rpartition("up to ")[2] for view in views(frameworks, "harms")[:6]}
    assert doubts == {"22% of others could be unlike them."}


def test_completing_by_writing_twice_is_not_called_better(make_run):
    def script(turns):
        if not turns:
            return Call("add", '{"amount": 1}')
        return "No luck." if turns[-1].steps[-1].failed else "Added."

    task = Task(prompt="Add one.", world=Counter, completed=lambda _, answer: answer == "Added.")
    result = make_run(script, task=task, injector="lost-reply", arms=["baseline", "retry-all"], trials=8)
    table = next(each for each in blocks(report(result), Table) if each.title.startswith("The fix"))
    assert fixes(table) == {"retry-all": ["no gain seen", "worse:"]}
    assert result.comparisons[0].totals[1].completed == 8


@pytest.mark.parametrize("blank", ["arguments", "truth"])
def test_blank_arguments_are_no_evidence(blank):
    deed = Deed(kind="destructive", tool="wipe", **{"arguments": "{}", "truth": "{}", blank: " "})
    assert str(evidence(deed)).count("{}") == 2
