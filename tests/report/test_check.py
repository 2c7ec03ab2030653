import json
import re
import runpy
import shutil

import pytest
from support.cli import ROOT, abrun

from abrun import Experiment
from abrun.api import estimate
from abrun.guard.bench.row import CacheComparison, CacheReads
from abrun.report.check.files import MODELS, check_all
from abrun.traces.kernel_bench import measure_kernel
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.suite import find_trace, run_suite
from abrun.traces.turntax.sweeps import Sweeper

WAITING = {
    "status": "PENDING",
    "claim": "The p50 turn tax of gemini-2.5-flash",
    "reproduce": "abrun inject --model gemini-2.5-flash --trials 3",
    "blocked_on": "An API key",
}
TIMED = {
    "status": "MEASURED",
    "reps": 20,
    "direct_p50_ms": 0.4,
    "gateway_p50_ms": 1.1,
    "guard_hop_overhead_ms": 0.7,
    "disclosure": "A test's made-up row",
}
PROJECTION = {
    "status": "PROJECTED",
    "calls_per_turn": 8,
    "turns": 50,
    "per_turn_overhead_us": {"floor": 2.896, "ceil": 19.416},
    "per_session_overhead_ms": {"floor": 0.1448, "ceil": 0.9708},
    "basis": {"commit": "bcad56e", "artifact": "kernel-latency.json", "decide_ns": 362},
}
CACHED = CacheComparison(
    disclosure="A test's made-up row",
    turns=3,
    direct=CacheReads(prompt_tokens=1000, cache_read_tokens=900),
    guarded=CacheReads(prompt_tokens=1000, cache_read_tokens=0),
    rewritten=CacheReads(prompt_tokens=1000, cache_read_tokens=0),
).model_dump()
GONE = object()


def row(overhead):
    return {
        "schema": "guard-hop-bench/1",
        "guard_hop_overhead": overhead,
        "prompt_cache_preservation": WAITING,
    }


@pytest.fixture(scope="module")
def honest(three_pairs):
    sweeper = Sweeper(trials=3)
    made = {
        "suite": run_suite(find_trace("airline"), Costs()),
        "stochastic": sweeper.stochastic(),
        "breakeven": sweeper.breakeven(Costs()),
        "served": runpy.run_path(ROOT / "experiments/guard/served_inline.py")["measure"](),
        "estimate": estimate(Experiment()),
        "kernel": measure_kernel(calls=50, spawns=1),
    }
    return {name: result.model_dump_json() for name, result in made.items()} | {
        "audit": abrun("audit", three_pairs.path, "--json").stdout,
        "selfcheck": abrun("turntax", "--selfcheck", "--json").stdout,
        "row": abrun("bench", "guard-hop", "--reps", 10, "--json").stdout,
        "cached": json.dumps(row(TIMED) | {"prompt_cache_preservation": CACHED}),
        "pending": json.dumps({"schema": "abrun.pending/1", "provenance": WAITING}),
        "timed": json.dumps(row(TIMED)),
        "projected": json.dumps(row(PROJECTION)),
    }


def put(data, path, value):
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    for part in parents:
        data = data[part]
    if value is GONE:
        del data[last]
    else:
        data[last] = value


def faults(path):
    return " ".join(fault for verdict in check_all([path]) for fault in verdict.faults)


def test_every_real_result_passes(honest, three_pairs, tmp_path):
    for name, text in honest.items():
        (tmp_path / f"{name}.json").write_text("\ufeff" + text.replace("\n", "\r\n"))
    shutil.copytree(three_pairs.path, tmp_path / "run")
    (tmp_path / "notes.json").write_text("[1]")
    out = abrun("check", tmp_path).stdout
    assert f"skipped {tmp_path / 'notes.json'}: not a result" in out
    assert f"{len(honest) + 1} passed, 0 refused, 1 skipped." in out


def test_the_check_knows_every_schema_that_abrun_writes():
    source = "".join(file.read_text() for file in (ROOT / "abrun").rglob("*.py"))
    assert set(re.findall(r'"(abrun\.(?!result/)[\w-]+/\d+)"', source)) == set(MODELS)


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("pending", "provenance.value", 1.0, "carries the number 1.0"),
        ("pending", "provenance.value", "1.00", "carries the number 1.00"),
        ("pending", "provenance.claim", "It saves ~1.00 turns", "carries the number 1.00"),
        ("pending", "provenance.reproduce", "0.4ms", "carries the number"),
        ("pending", "comparisons", [{"turns": 0}], "comparisons.0.turns is PENDING"),
        ("pending", "finding", "one turn saved", "unknown key 'finding'"),
        ("pending", "provenance.blocked_on", GONE, "blocked_on is missing"),
        ("pending", "provenance", {"status": "MEASURED", "disclosure": "A laptop"}, "does not fit"),
        ("pending", "schema", "abrun.pending/2", "is unknown"),
        ("pending", "schema", GONE, 'no "schema"'),
        ("kernel", "provenance.disclosure", " \u200b", "disclosure is missing or blank"),
        ("kernel", "provenance.status", "measured", "unknown status 'measured'"),
        ("kernel", "provenance.status", ["MEASURED"], "unknown status"),
        ("kernel", "provenance.status", GONE, "no status"),
        ("kernel", "provenance", GONE, "no provenance"),
        ("kernel", "provenance", WAITING, "decide_us is PENDING"),
        ("kernel", "speedup", 2, "speedup is 2, but"),
        ("kernel", "same_decision", False, "not comparable"),
        ("suite", "provenance.usd_saved", GONE, "usd_saved holds a figure with no status"),
        ("suite", "provenance.usd_saved.basis", "", "basis is missing or blank"),
        ("suite", "provenance.usd_saved", {"status": "MEASURED", "disclosure": "A laptop"}, "not MEASURED"),
        ("suite", "provenance.forced", WAITING, "forced is PENDING"),
        ("suite", "speedup", "40%", "speedup holds a figure with no status"),
        ("suite", "turns_saved", 10, "turns_saved is 10, which is more than"),
        ("suite", "turns_saved", 8, "forced is 5, but the rest of the file gives 4"),
        ("suite", "elision", 5, "elision is 5, but the rest of the file gives 4"),
        ("suite", "calls", GONE, "calls is missing"),
        ("suite", "usd_saved", 1, "usd_saved is 1, but the rest of the file gives 0.0486"),
        ("suite", "lanes.naive.extra_turns", 12, "extra_turns is 12, but the rest of the file gives 9"),
        ("suite", "ablation.vdso.contribution", 9, "contribution is 9, but the rest of the file gives 7"),
        ("suite", "consistency_check", "failed", "consistency_check is failed, but"),
        ("suite", "inconsistencies", ["Call 1 is mislabelled."], "consistency check failed: Call 1"),
        ("stochastic", "profiles.mid.mean_turns_saved", 99, "profiles.mid.addressable_share is"),
        ("stochastic", "profiles.mid.mean_turns_saved", 1e308, "too large"),
        ("stochastic", "profiles.mid.p10", 99, "out of order"),
        ("breakeven", "points.5.breakeven_sessions", 1000, "points.5.breakeven_sessions is 1000, but"),
        ("audit", "totals.errors", 0, "totals.errors is 0, but"),
        ("audit", "tools.0.addressable_pure", 99, "tools.0.addressable_calls is"),
        ("audit", "addressable.high", -1, "outside its own interval"),
        ("audit", "paths.0", None, "paths.0: Input should be a valid string"),
        ("suite", "fleet_usd_saved.ours", 5, "fleet_usd_saved.ours is 5"),
        ("audit", "addressable.share", 0.9, "addressable.share is 0.9"),
        ("timed", "guard_hop_overhead.guard_hop_overhead_ms", 0.1, "gives 0.7"),
        ("timed", "guard_hop_overhead.guard_hop_overhead_ms", GONE, "guard_hop_overhead_ms is missing"),
        ("timed", "guard_hop_overhead.disclosure", GONE, "disclosure is missing"),
        ("timed", "guard_hop_overhead.status", "PENDING", "direct_p50_ms is PENDING"),
        ("timed", "prompt_cache_preservation.cache_read", {"guarded": "4096"}, "carries the number 4096"),
        ("timed", "prompt_cache_preservation", GONE, "is missing"),
        ("timed", "throughput", {"per_second": 9000}, "throughput holds a figure with no status"),
        (
            "row",
            "per_session_overhead.per_turn_overhead_us.ceil",
            0.1,
            "per_turn_overhead_us.ceil is 0.1, but",
        ),
        ("row", "per_session_overhead.per_session_hops_ms", 0.01, "per_session_hops_ms is 0.01, but"),
        ("row", "hosted_prompt_cache_preservation.status", "MEASURED", "disclosure is missing"),
        (
            "cached",
            "prompt_cache_preservation.preserved",
            True,
            "preserved is True, but the rest of the file gives False",
        ),
        ("served", "namings.0.served", 9, "namings.0.served is 9, but"),
        ("served", "namings.0.by_win_class.first_occurrence.stale", 1, "more stale than served"),
        ("selfcheck", "lanes.0.shown", 99, "lane shows 99, not 9"),
        ("projected", "guard_hop_overhead.basis.commit", GONE, "commit: Field required"),
        ("projected", "guard_hop_overhead.per_session_overhead_ms.ceil", 0.5, "gives 0.9708"),
    ],
)
def test_a_dishonest_edit_is_refused(honest, tmp_path, kind, path, value, message):
    data = json.loads(honest[kind])
    put(data, path, value)
    (tmp_path / "edited.json").write_text(json.dumps(data))
    assert message in faults(tmp_path / "edited.json")
    assert message in faults(tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("comparisons.0.retry_turns_per_error", 2.0, "retry_turns_per_error"),
        ("comparisons.0.turn_delta.low", 0.5, "turn_delta.low"),
        ("comparisons.0.verdict", "difference", "verdict"),
        ("comparisons.0.trials.1.episodes.0.transcript_sha", "0" * 64, "transcript_sha"),
        ("comparisons.0.speedup", 2, "not those that the run wrote"),
        ("schema", "abrun.result/99", "has the format 'abrun.result/99'"),
        ("controls.0.status", "failed", "controls[0].status"),
        ("source", "live", "its source is 'live'"),
        ("provenance", WAITING, "is PENDING, but carries"),
        ("provenance", {"status": "PROJECTED", "basis": "A guess"}, "not PROJECTED"),
    ],
)
def test_an_edited_run_is_refused(three_pairs, copy, edit_json, path, value, message):
    run = copy(three_pairs)
    edit_json(run / "result.json", lambda data: put(data, path, value))
    assert message in faults(run)


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("trials.jsonl", "UA123 is booked", "It is booked", "the model's text differs"),
        ("cassettes/*.json", "UA123 is booked", "It is booked", "the model's text differs"),
        ("cassettes/*.json", "]}\n", "", "is damaged"),
    ],
)
def test_an_edited_recording_is_refused(three_pairs, copy, pattern, old, new, message):
    run = copy(three_pairs)
    for file in run.glob(pattern):
        file.write_text(file.read_text().replace(old, new))
    assert message in faults(run)


@pytest.mark.parametrize(
    ("lost", "message"), [("trials.jsonl", "only from a run's folder"), ("result.json", "Can't read")]
)
def test_half_a_run_is_refused(three_pairs, copy, lost, message):
    run = copy(three_pairs)
    (run / lost).unlink()
    assert message in faults(run)


def test_stopped_and_matrix_runs_pass(make_run, matrix):
    stopped, finished = check_all([make_run(max_requests=20).path / "result.json", matrix.path])
    assert {stopped.status, finished.status} == {"ok"}
    assert "Stopped after" in stopped.note + finished.note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"schema": "a", "schema": "b"}', "'schema' is repeated"),
        (b'{"a": NaN}', "NaN is not a number"),
        (b"[" * 100_000, "nested too deeply"),
        (b"\xff\xfe{}", "not UTF-8"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    assert message in faults(tmp_path)


def test_exit_statuses(tmp_path):
    assert "nothing was checked" in abrun("check", tmp_path, status=1).stdout
    assert "does not exist" in abrun("check", tmp_path / "a.json", status=2).stderr
    (tmp_path / "a.json").write_text('{"schema": "\\u001b[2J"}')
    assert r"Its schema '\x1b[2J' is unknown" in abrun("check", tmp_path / "a.json", status=1).stdout
