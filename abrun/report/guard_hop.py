"""The guard-hop row in the terminal."""

from abrun.guard.bench.row import CacheReads, GuardHopRow
from abrun.provenance import Pending
from abrun.report.numbers import count, fixed
from abrun.report.render.terminal import print_lines, styled


def print_row(row: GuardHopRow) -> None:
    hop, session, cache = row.guard_hop_overhead, row.per_session_overhead, row.prompt_cache_preservation
    kernel = session.per_session_overhead_ms
    sections = {
        "Guard hop: MEASURED": [
            f"{fixed(hop.guard_hop_overhead_ms, 3)} ms added at the median"
            f" (95% interval {fixed(hop.low_ms, 3)} to {fixed(hop.high_ms, 3)})",
            f"Direct {fixed(hop.direct_p50_ms, 3)} ms, guarded {fixed(hop.gateway_p50_ms, 3)} ms;"
            f" {count(hop.reps)} requests of {count(hop.request_bytes)} bytes each way",
            hop.disclosure,
        ],
        f"A session of {session.turns} turns, {session.calls_per_turn} calls each: PROJECTED": [
            f"{fixed(kernel.floor)} to {fixed(kernel.ceil)} ms in the kernel, from `abrun bench kernel`",
            f"{fixed(session.per_session_hops_ms, 1)} ms for its hops, at this request's size",
        ],
    }
    if not isinstance(cache, Pending):
        sections["Prompt cache: MEASURED"] = [
            f"Tokens read from the cache: {_reads(cache.guarded)} guarded, {_reads(cache.direct)} direct",
            f"With a quarantined result in every request: {_reads(cache.rewritten)}",
            cache.disclosure,
        ]
    for title, arm in (
        ("Prompt cache", cache),
        ("Prompt cache, hosted", row.hosted_prompt_cache_preservation),
    ):
        if isinstance(arm, Pending):
            sections[f"{title}: PENDING"] = [arm.blocked_on, arm.reproduce]
    for title, lines in sections.items():
        print_lines([styled(title, "bold"), *(styled(f"  {line}") for line in lines)])


def _reads(reads: CacheReads) -> str:
    return f"{count(reads.cache_read_tokens)} of {count(reads.prompt_tokens)}"
