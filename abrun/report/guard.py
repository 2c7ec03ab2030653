"""What `abrun guard` says as it runs: never a header, an argument or a result."""

import sys
from contextlib import suppress

from abrun.guard.metrics import Decision
from abrun.report.text import printable
from abrun.tools.policy import Policy

_DECISIONS: dict[Decision, str] = {
    "repair": "repaired a call to",
    "invalid": "left to the client an invalid or unlisted call to",
    "refusal": "withheld an invalid call to",
    "policy": "denied by the policy:",
    "taint": "denied after untrusted content:",
    "served": "served inline:",
    "quarantine": "quarantined a result of",
}
_CLIENTS = {
    "OpenAI's SDKs": "export OPENAI_BASE_URL={url}/v1",
    "Claude Code, Anthropic": "export ANTHROPIC_BASE_URL={url}",
    "google-genai, ADK": "export GOOGLE_GEMINI_BASE_URL={url}",
    "Codex": "codex -c openai_base_url={url}/v1  # it ignores OPENAI_BASE_URL",
}


def print_start(url: str, upstream: str, policy: Policy | None, serve_inline: bool) -> None:
    lines = [
        f"Listening on {url}, in front of {upstream}",
        *(f"  {client:<24}{how.format(url=url)}" for client, how in _CLIENTS.items()),
        "A tool that the policy gives no effect counts as a write whose result is untrusted.",
    ]
    tables = list(policy.tools.values()) if policy else []
    if policy is None:
        lines[-1] = "No --policy: calls are repaired and results screened, but no tool is denied."
    elif not any(table.effect == "destructive" or table.egress for table in tables):
        lines.append("The policy marks no tool destructive or egress, so untrusted content bars none.")
    if serve_inline and not any(table.stable or table.effect in ("pure", "static") for table in tables):
        lines.append("--serve-inline will serve nothing, since no policy marks a read as stable.")
    _say("\n".join(lines))


def print_decision(decision: Decision, tool: str) -> None:
    _say(f"{_DECISIONS[decision]} {' '.join(tool[:100].split()) or 'an unknown tool'}")


def print_problem(problem: str) -> None:
    _say(f"warning: {' '.join(problem.split())}")


def _say(text: str) -> None:
    with suppress(OSError):  # A closed log must not fail a request.
        print(printable(text), file=sys.stderr, flush=True)
