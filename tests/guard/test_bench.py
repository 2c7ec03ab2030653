"""`abrun guard` and `abrun bench guard-hop` as commands, and a short soak."""

import asyncio
import json
import runpy
import socket
import subprocess
import sys

import pytest
from aiohttp import web
from guard.rig import FORMATS, KEY, SHELL, Client, verdicts
from support.cli import COMMAND, ROOT, abrun, abrun_json

from abrun.errors import UsageError
from abrun.guard.bench.cache import measure_cache


def test_the_command_says_what_it_guards_and_logs_no_key(upstream, tmp_path):
    (tmp_path / "policy.toml").write_text('deny = ["shell"]')
    options = [
        "--upstream",
        upstream.url,
        "--port",
        "0",
        "--policy",
        tmp_path / "policy.toml",
        "--serve-inline",
    ]
    with subprocess.Popen([*COMMAND, "guard", *options], stderr=subprocess.PIPE, text=True) as guard:
        try:
            url = guard.stderr.readline().split()[2].rstrip(",")
            upstream.replies = [[SHELL]]
            assert Client(url, "chat", streamed=True).ask().calls == []
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as malformed:
                malformed.sendall(f"GET /healthz HTTP/1.1\r\nAuthorization Bearer {KEY}\r\n\r\n".encode())
                assert b" 400 " in malformed.recv(4096)
        finally:
            guard.terminate()
        log = guard.stderr.read()
    assert guard.returncode == 0 and url.startswith("http://127.0.0.1:")
    assert "denied by the policy: shell" in log and "will serve nothing" in log and KEY not in log


def test_wrong_usage_is_a_short_message(upstream):
    taken = upstream.url.rpartition(":")[2]
    assert "Can't listen" in abrun("guard", "--upstream", upstream.url, "--port", taken, status=2).stderr
    assert "claude-code" in abrun("guard", "--upstream", upstream.url, "--policy", "claude", status=2).stderr
    assert "go together" in abrun("bench", "guard-hop", "--direct-url", upstream.url, status=2).stderr


def test_the_row_passes_the_gate(tmp_path):
    row = abrun_json("bench", "guard-hop", "--reps", 20, "--out", tmp_path / "row.json")
    abrun("check", tmp_path / "row.json")
    hop, session = row["guard_hop_overhead"], row["per_session_overhead"]
    assert hop["status"] == "MEASURED" and hop["low_ms"] < hop["high_ms"]
    assert session["per_session_overhead_ms"]["ceil"] == pytest.approx(
        session["basis"]["clean_call_us"] * 0.4, 0.5
    )
    assert row["prompt_cache_preservation"]["status"] == "PENDING"


def test_a_running_gateway_is_timed_on_requests_that_it_judges(upstream, gateway):
    upstream.script = lambda _: [("get_order", {"order_id": "A7"})]
    urls = ["--gateway-url", gateway, "--direct-url", f"{upstream.url}/v1"]
    assert "ms added at the median" in abrun("bench", "guard-hop", *urls, "--reps", 10).stdout
    assert verdicts(gateway, "allow") == 20
    upstream.replies = [lambda _: web.Response(status=401)] * 2
    assert "HTTP 401" in abrun("bench", "guard-hop", *urls, status=2).stderr


def test_cache_reads_are_the_servers_own_counts(upstream):
    def caching(_):
        """Reads from its cache whatever bytes this request shares with the one before."""
        body = FORMATS["chat"](["Done."], 1)[0]
        pairs = enumerate(zip(*[b"", *upstream.raw][-2:], strict=False))
        shared = next((position for position, (old, new) in pairs if old != new), 0)
        body["usage"] = {
            "prompt_tokens": len(upstream.raw[-1]),
            "prompt_tokens_details": {"cached_tokens": shared},
        }
        return web.json_response(body)

    upstream.replies = [caching] * 9
    arm = asyncio.run(measure_cache("scripted-1", upstream.url))
    assert arm.preserved and arm.guarded == arm.direct and arm.disclosure.startswith("scripted-1")
    assert arm.rewritten.cache_read_tokens > 0.9 * arm.rewritten.prompt_tokens
    assert "withheld" in json.dumps(upstream.requests[-1])
    with pytest.raises(UsageError, match="no cache reads"):
        asyncio.run(measure_cache("scripted-1", upstream.url))


def test_openais_key_goes_only_to_the_server_that_stands_in_for_it(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    upstream.replies = [lambda _: web.Response(status=401)] * 2
    with pytest.raises(UsageError, match="sent no key"):
        asyncio.run(measure_cache("scripted-1", upstream.url))
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    with pytest.raises(UsageError, match="HTTP 401"):
        asyncio.run(measure_cache("scripted-1", upstream.url))
    assert [request.headers.get("authorization") for request in upstream.seen] == [None, "Bearer sk-made-up"]


def test_concurrent_streams_with_resets_and_slow_clients_lose_nothing(monkeypatch):
    pytest.importorskip("psutil")
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    soak = runpy.run_path(str(ROOT / "benchmarks" / "gateway.py"))["soak"]
    whole, reset, wrong, *_ = asyncio.run(soak(streams=60, seconds=0.5))
    assert (whole.ours > 0, reset.ours > 0, wrong.ours) == (True, True, 0)
