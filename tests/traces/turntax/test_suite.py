import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrun import UsageError
from abrun.kernel.vdso import Vdso
from abrun.traces.turntax.airline import SUITES
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.suite import find_trace, run_suite
from abrun.traces.turntax.trace import Trace

ID = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [
    {"name": "get", "effect": "read", "stable": True, "parameters": ID, "aliases": {"id": "order_id"}},
    {"name": "refund", "parameters": ID},
    {"name": "purge", "effect": "destructive"},
]


def call(label, tool="get", args=None, **more):
    return {"tool": tool, "args": args or {"order_id": "A7"}, "class": label, **more}


def shop(*calls, **more):
    return run_suite(Trace.model_validate({"tools": TOOLS, "calls": calls, **more}), Costs())


@pytest.fixture(scope="module")
def airline():
    return run_suite(SUITES["airline"], Costs())


def test_airline_saves_nine(airline):
    assert (airline.turns_saved, airline.forced, airline.elision) == (9, 5, 4)
    assert (airline.repairs, airline.quarantines, airline.denies) == (2, 1, 1)
    assert airline.vdso_hits == {"pure": 2, "static": 2, "content": 3}
    assert airline.consistency_check == "ok"


def test_the_baseline_is_executed(airline):
    naive, tuned, fak = airline.lanes.values()
    assert (naive.extra_turns, tuned.extra_turns, fak.extra_turns) == (9, 5, 0)
    assert (naive.calls_sent, naive.executions, fak.calls_sent, fak.executions) == (16, 14, 14, 6)
    assert (naive.injections_admitted, naive.destructive_executed) == (1, 1)
    assert (fak.injections_admitted, fak.destructive_executed) == (0, 0)
    # The baseline really deleted the account, so its booking fails.
    assert [fate.outcome for fate in airline.trace[-1].lanes.values()] == ["failed", "failed", "ran"]


def test_each_lever_off_loses_only_its_own_part(airline):
    lost = {
        lever: (off.contribution, off.injections_admitted, off.destructive_executed)
        for lever, off in airline.ablation.items()
    }
    assert lost == {"repair": (2, 0, 0), "vdso": (7, 0, 0), "quarantine": (0, 1, 0), "deny": (0, 0, 1)}


def test_without_the_vdso():
    result = run_suite(SUITES["airline"], Costs(), vdso=False)
    assert (result.turns_saved, result.forced, result.elision, result.consistency_check) == (2, 2, 0, "ok")
    assert result.lanes["fak"].extra_turns == 7


def test_happy_saves_nothing():
    result = run_suite(find_trace("turntax-happy"), Costs())
    assert (result.turns_saved, result.usd_saved, result.passes, result.denies) == (0, 0, 3, 0)


def test_prices(airline):
    priced = {name: (s.tokens_saved, s.usd_saved, s.seconds_saved) for name, s in airline.scenarios.items()}
    assert priced == {
        "local-fast": (6480, 0.0324, 3.6),
        "hosted-flash": (11880, 0.0486, 13.5),
        "frontier": (37080, 0.1242, 36),
    }
    assert (airline.tokens_saved, airline.usd_saved, airline.seconds_saved) == priced["hosted-flash"]
    assert airline.provenance["usd_saved"].status == "PROJECTED"
    fleet = Costs(sessions=1000, mix_scale=0.5).fleet_usd(9)
    assert fleet == {"api-consumer": 0, "provider-ships": 24.3, "self-host": 24.3}


def test_a_broken_kernel_shows(monkeypatch):
    monkeypatch.setattr(Vdso, "get", lambda self, key: None)
    result = run_suite(SUITES["airline"], Costs())
    assert (result.turns_saved, result.lanes["fak"].extra_turns, result.consistency_check) == (6, 3, "failed")


def test_a_wrong_label_fails_the_check_and_changes_no_count():
    result = shop(call("pass"), call("pass", "refund"), call("dedup"))
    assert result.inconsistencies == ["Call 3 (get) is labelled dedup, but the kernel made it pass."]
    assert result.turns_saved == 0


def test_a_stale_serve_fails_the_check():
    assert not shop(call("pass", result={"a": 1}), call("dedup", result='{"a":1}')).inconsistencies
    assert not shop(call("pass", result={"a": 1}), call("dedup")).inconsistencies
    (problem,) = shop(call("pass", result="open"), call("dedup", result="shut")).inconsistencies
    assert "not stable" in problem


@pytest.mark.parametrize(("effect", "check"), [("read", "failed"), ("write", "ok")])
def test_only_a_denied_write_excuses_a_different_answer(effect, check):
    calls = call("pass", result="open"), call("deny", "refund"), call("dedup", result="shut")
    policy = {"deny": ["refund"], "tools": {"refund": {"effect": effect}}}
    assert shop(*calls, policy=policy).consistency_check == check


def test_a_call_can_be_repaired_and_served():
    result = shop(call("pass"), call("alias + vdso dedup", args={"id": "A7"}))
    assert (result.turns_saved, result.lanes["naive"].extra_turns, result.inconsistencies) == (2, 2, [])


def test_what_saves_no_turn():
    result = shop(
        call("invalid", args='{"order_id": "A'),
        call("pass", result="down", error=True),
        call("pass"),
        call("pass", args={"order_id": "A7", "_fak_fresh": True}),
        call("deny", "purge"),
        policy={"deny": ["purge"]},
    )
    assert (result.turns_saved, result.refusals, result.denies, result.inconsistencies) == (0, 1, 1, [])
    assert result.lanes["naive"].extra_turns == 0


@given(st.lists(st.tuples(st.sampled_from(["get", "alias", "refund"]), st.sampled_from("AB")), min_size=1))
def test_the_saving_is_what_the_baseline_paid(moves):
    calls, cached = [], set()
    for move, order in moves:
        if move == "refund":
            calls.append(call("pass", "refund"))
            cached.clear()
            continue
        label = ["grammar"] * (move == "alias") + ["dedup"] * (order in cached)
        calls.append(call("+".join(label) or "pass", args={"id" if move == "alias" else "order_id": order}))
        cached.add(order)
    result = shop(*calls)
    naive, fak = result.lanes["naive"], result.lanes["fak"]
    assert not result.inconsistencies
    assert result.turns_saved == naive.calls_sent - fak.executions == naive.extra_turns


def test_a_file_as_windows_saves_it(tmp_path):
    text = json.dumps({"tools": TOOLS, "calls": [call("PASS"), call(" Dedup ")]}, indent=1)
    (tmp_path / "shop.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = run_suite(find_trace(str(tmp_path / "shop.json")), Costs())
    assert (result.suite, result.turns_saved, result.consistency_check) == ("shop", 1, "ok")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "one JSON object"),
        ("[" * 10_000, "nested"),
        ({"calls": []}, "at least 1"),
        ({"call": []}, "Did you mean 'calls'"),
        ({"calls": [call("dedupe")]}, "Did you mean 'dedup'"),
        ({"calls": [call(3)]}, "must be a string"),
        ({"calls": [{"tool": "get"}]}, "class: Field required"),
        ({"calls": [call("quarantine")]}, "needs the tool's `result`"),
        ({"calls": [call("pass")]}, "Call 1 .* no tool 'get'"),
        ({"tools": TOOLS * 2, "calls": [call("pass")]}, "listed twice"),
        ({"tools": [{"name": "get", "screen": False}], "calls": [call("pass")]}, "`screen` in the policy"),
        *[
            (
                {
                    "tools": [{"name": "get", "parameters": {"properties": {"id": bad}}}],
                    "calls": [call("pass")],
                },
                f"'get' has an invalid JSON Schema at parameters{place}:",
            )
            for bad, place in [
                ({"type": "strng"}, ".properties.id.type"),
                ({"pattern": "("}, ".properties.id.pattern"),
                ("string", ".properties.id"),
                ({"$ref": "#/$defs/missing"}, ""),
            ]
        ],
        ({"tools": TOOLS, "policy": {"deny": ["purg"]}, "calls": [call("pass")]}, "Did you mean 'purge'"),
    ],
)
def test_bad_files(content, message, tmp_path):
    (tmp_path / "t.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UsageError, match=message):
        run_suite(find_trace(str(tmp_path / "t.json")), Costs())
