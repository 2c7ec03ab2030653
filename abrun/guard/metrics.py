"""Prometheus counters. No label comes from a request."""

from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest

Decision = Literal["allow", "repair", "invalid", "refusal", "policy", "taint", "served", "quarantine"]
Outcome = Literal["guarded", "passed", "refused", "upstream_error", "cancelled"]


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        verdicts = self._counter("verdicts", "Tool calls and results, by verdict.", "verdict")
        requests = self._counter("requests", "Requests, by what became of them.", "outcome")
        self.decisions = {decision: verdicts.labels(decision) for decision in get_args(Decision)}
        self.requests = {outcome: requests.labels(outcome) for outcome in get_args(Outcome)}
        self.served_inline = self._counter("served_inline", "Repeated reads that the client did not run.")
        self.follow_up_tokens = self._counter(
            "follow_up_tokens",
            "Tokens of the replies that the gateway answered itself before it asked again.",
        )

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"fak_gateway_{name}", description, labels, registry=self._registry)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
