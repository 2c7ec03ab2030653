"""What `abrun guard` says as it runs: never a header, an argument or a result."""

import sys
from contextlib import suppress

from abrun.guard.metrics import Verdict
from abrun.report.text import printable
from abrun.tools.policy import Policy

_VERDICTS: dict[Verdict, str] = {
    "repair": "repaired a call to",
    "invalid": "left the client to reject an invalid call to",
    "refusal": "withheld an invalid call to",
    "policy": "denied by the policy:",
    "taint": "denied after untrusted content:",
    "served": "served inline:",
    "quarantine": "quarantined a result of",
}


def print_start(url: str, upstream: str, policy: Policy | None, serve_inline: bool) -> None:
    lines = [
        f"Listening on {url}, in front of {upstream}",
        f"  export OPENAI_BASE_URL={url}/v1 ANTHROPIC_BASE_URL={url}",
        "A tool that the policy gives no effect counts as a write whose result is untrusted.",
    ]
    tables = list(policy.tools.values()) if policy else []
    if policy is None:
        lines[-1] = "No --policy: calls are repaired and results screened, but no offered tool is denied."
    elif not any(table.effect == "destructive" or table.egress for table in tables):
        lines.append("The policy marks no tool destructive or egress, so untrusted content bars none.")
    if serve_inline and not any(table.stable or table.effect in ("pure", "static") for table in tables):
        lines.append("--serve-inline will serve nothing, since no policy marks a read as stable.")
    _say("\n".join(lines))


def print_verdict(verdict: Verdict, tool: str) -> None:
    _say(f"{_VERDICTS[verdict]} {' '.join(tool[:100].split()) or 'an unknown tool'}")


def _say(text: str) -> None:
    with suppress(OSError):  # A closed log must not fail a request.
        print(printable(text), file=sys.stderr, flush=True)
