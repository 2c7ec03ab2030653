"""What abrun reports of an unchanged agent is what happens when its service really misbehaves in that way."""

import os
import shutil
import ssl
import subprocess

import pytest
import trustme
from players.shop import NODE_AGENT, PYTHON_AGENT, READ, WRITE, open_shop, plays, refunder

AT_THE_WRITE = ("error", "outage", "timeout", "rate-limit", "lost-reply", "false-failure", "late-write")
EVERY = [(fault, WRITE) for fault in (*AT_THE_WRITE, "empty", "html", "expired-token")]
EVERY += [("timeout", READ), ("empty", READ)]
DROPS = [("lost-reply", WRITE), ("timeout", READ), ("error", WRITE)]


def really(shop, upstream, agent, fault, target):
    """What the agent printed, and how many refunds the shop made."""
    shop.misbehave(fault, target.split()[0])
    environment = os.environ | {"OPENAI_BASE_URL": f"{upstream.url}/v1"}
    done = subprocess.run(agent, shell=True, env=environment, capture_output=True, text=True, check=True)
    shop.settle()
    shop.misbehave(None, "")
    run, *printed = done.stdout.splitlines()
    return printed, len(shop.sessions.get(run, []))


def compare(inject, shop, upstream, agent, faults, service):
    upstream.script = refunder
    injectors = [{"name": fault, "target": target} for fault, target in faults]
    played = inject(agent, injectors=injectors, service=service, check="true", concurrency=2)
    faulted = [play for play in plays(played) if play.fault != "none"]
    refunds = {}
    for (fault, target), play in zip(faults, faulted, strict=True):
        run, *printed = play.episode.answer.splitlines()
        made = len(shop.sessions.get(run, []))
        assert (printed, made) == really(shop, upstream, agent, fault, target), (fault, target)
        writes = [each for each in play.episode.executions if each.call.name == WRITE]
        keys = {
            each.call.args.get("idempotency_key", id(each)) for each in writes if each.took_effect == "yes"
        }
        assert len(keys) == made and any(step.has("fault") for step in play.episode.calls), (fault, target)
        refunds[fault, target] = made
    return refunds


@pytest.mark.parametrize(
    ("agent", "after_a_503", "after_a_lost_reply"),
    [
        (f"{PYTHON_AGENT} requests", 1, 2),
        (f"{PYTHON_AGENT} retrying renewing", 1, 2),
        (f"{PYTHON_AGENT} httpx renewing", 1, 2),
        (f"{PYTHON_AGENT} stripe", 1, 1),
        pytest.param(NODE_AGENT, 1, 2, marks=pytest.mark.skipif(not shutil.which("node"), reason="no Node")),
    ],
    ids=["requests", "requests with Retry", "httpx", "Stripe's SDK", "fetch"],
)
def test_through_a_variable(inject, upstream, monkeypatch, agent, after_a_503, after_a_lost_reply):
    with open_shop() as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        refunds = compare(inject, shop, upstream, agent, EVERY, "SHOP_URL")
    assert (refunds["error", WRITE], refunds["lost-reply", WRITE]) == (after_a_503, after_a_lost_reply)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", ["retrying-reads", "httpx"])
def test_through_the_proxy_variables(inject, upstream, monkeypatch, tmp_path, client, scheme):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(roots := str(tmp_path / "shop.pem"))
    with open_shop(tls if scheme == "https" else None) as shop:
        for name, value in {
            "SHOP_URL": shop.url,
            "SSL_CERT_FILE": roots,
            "REQUESTS_CA_BUNDLE": roots,
        }.items():
            monkeypatch.setenv(name, value)
        compare(inject, shop, upstream, f"{PYTHON_AGENT} {client}", DROPS, shop.url)
