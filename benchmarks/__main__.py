"""`python -m benchmarks [NAME…]` prints a Markdown table for each benchmark, and exits 1 if a target is missed."""

import compileall
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

from abrun.errors import unknown
from abrun.provenance import this_machine
from benchmarks.rows import Row

NAMES = (
    "loops",
    "runs",
    "reports",
    "growth",
    "programs",
    "bfcl",
    "kernel",
    "turntax",
    "audit",
    "gateway",
    "services",
    "scan",
    "intervals",
    "gate",
    "pairing",
)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _line(row: Row) -> str:
    peer = "" if row.theirs is None else f"{_figure(row.theirs)} ({row.peer})"
    ratio = _figure(row.ours / row.theirs) if row.theirs else ""
    verdict = {True: "met", False: "**missed**", None: ""}[row.met]
    return f"| {row.name} | {_figure(row.ours)} {row.unit} | {peer} | {ratio} | {row.target} | {verdict} |"


def main(names: list[str]) -> int:
    for name in names:
        if name not in NAMES:
            sys.exit(str(unknown("benchmark", name, NAMES)))
    # As pip has done for the peers. An editable install has no bytecode, and nor has anything that uv installed.
    ours = [Path(__file__).parents[1] / name for name in ("abrun", "injectors", "tasks")]
    for folder in (*ours, sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)
    print(f"MEASURED on {this_machine()}, with scripted models.")
    missed = False
    for name in names or NAMES:
        rows = import_module(f"benchmarks.{name}").measure()
        missed |= any(row.met is False for row in rows)
        print(f"\n### {name}\n\n| Path | abrun | Peer | Ratio | Target | |\n|---|---|---|---|---|---|")
        print(*map(_line, rows), sep="\n", flush=True)
    return int(missed)


sys.exit(main(sys.argv[1:]))
