import json

import pytest
from support.cli import ROOT, abrun, abrun_json

from abrun.traces.turntax.costs import Costs


def without_machine(result):
    return {key: value for key, value in result.items() if key != "provenance"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("airline", []),
        ("airline-no-vdso", ["--suite", "turntax-airline", "--no-vdso"]),
        ("happy", ["--suite", "happy"]),
        ("stochastic", ["--stochastic"]),
        ("breakeven", ["--breakeven"]),
    ],
)
def test_the_committed_results_are_what_the_command_computes(name, options):
    committed = json.loads((ROOT / f"experiments/turn-tax/turntax-{name}.json").read_text())
    result = abrun_json("turntax", *options)
    assert without_machine(result) == without_machine(committed)
    assert result.get("costs", Costs().model_dump()) == Costs().model_dump()


def test_the_terminal_report_with_other_prices():
    shown = abrun("turntax", "--prompt-tokens", 100, "--input-price", 1, "--output-price", 0).stdout
    assert "9 turns: 5 forced and 4 by elision" in " ".join(shown.split())
    assert "$0.0009" in next(line for line in shown.splitlines() if line.startswith("as set"))
    assert "PROJECTED" in shown


def test_the_sweeps_in_the_terminal():
    assert "0.30/0.30/0.25/0.20" in abrun("turntax", "--stochastic", "--trials", 1).stdout
    assert "provider-ships" in abrun("turntax", "--breakeven", "--trials", 1).stdout


def test_page_and_selfcheck(tmp_path):
    check = abrun_json("turntax", "--html", "--selfcheck", "--trials", 5, cwd=tmp_path)
    assert [lane["shown"] for lane in check["lanes"][:3]] == [9, 5, 0]
    assert "Naive loop" in (tmp_path / "turntax.html").read_text(encoding="utf-8")


def test_a_mislabelled_trace_exits_1(tmp_path):
    calls = [{"tool": "list_all_airports", "class": "pass"}]
    (tmp_path / "t.json").write_text(json.dumps({"name": "\x1b[2J", "calls": calls}))
    shown = abrun("turntax", "--suite", "t.json", cwd=tmp_path, status=1).stdout
    assert "labelled pass, but the kernel made it static" in " ".join(shown.split())
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--suite", "hapy"], "Did you mean 'happy'"),
        (["--suite", "gone.json"], "Can't read gone.json"),
        (["--suite", "happy", "--breakeven"], "no --suite"),
        (["--html", "trace.json"], "ends in .html"),
        (["--html", "gone/page.html", "--trials", 1], "Can't write"),
        (["--input-price", "nan"], "input_price"),
    ],
)
def test_wrong_usage(options, message, tmp_path):
    assert message in abrun("turntax", *options, cwd=tmp_path, status=2).stderr


def test_bench_kernel():
    assert "the same decision, by a spawned process" in abrun("bench", "kernel").stdout
