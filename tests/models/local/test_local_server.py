import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import pytest
from yarl import URL

from abrun import Toolbox, ToolSpec
from abrun.core.messages import Request
from abrun.errors import UsageError
from abrun.models.base import ModelSettings
from abrun.models.failures import ProviderError, raise_for_status
from abrun.models.local.model import LocalModel
from abrun.models.local.server import serve
from abrun.models.local.wire import parse

AWKWARD = Toolbox(
    [
        ToolSpec("ping", "Ping.", {"type": "object", "properties": {}}),
        ToolSpec("no-schema.v2"),
        ToolSpec(
            "save",
            "Save.",
            {
                "$defs": {"Node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}},
                "type": "object",
                "properties": {
                    "tree": {"$ref": "#/$defs/Node"},
                    "code": {"type": "string", "pattern": r"(?=a)\w+"},
                    "size": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
                    "list": {"type": "array"},
                    "anything": True,
                },
            },
        ),
    ]
)
HOLD = """
import asyncio, pathlib, sys
from abrun.models.local.server import serve
async def hold():
    async with serve(pathlib.Path(sys.argv[1])) as url:
        print(url, flush=True)
        await asyncio.sleep(200)
try:
    asyncio.run(hold())
except KeyboardInterrupt:
    pass
"""


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", URL(url).port)) == 0


def exchanges(model, *prompts):
    async def run():
        try:
            await model.open()
            return [await model.send(Request("", text, AWKWARD, [], [], "", 2**40)) for text in prompts]
        finally:
            await model.close()

    return asyncio.run(run())


def test_requests_through_the_real_server(tiny_gguf):
    model = LocalModel(ModelSettings(name=f"local/{tiny_gguf}", temperature=0, max_tokens=120))
    good, overflow = exchanges(model, "1. Ping.", "word " * 5000)
    raise_for_status(good)
    reply = parse(json.loads(good.response_body))
    assert (reply.finish, reply.served_model) == ("stop", tiny_gguf.stem)
    assert reply.usage.prompt_tokens > 100
    (call,) = reply.calls
    assert AWKWARD.get(call.name)
    sent = json.loads(good.request_body)
    assert (sent["temperature"], sent["max_tokens"], sent["seed"]) == (0, 120, 256)
    assert good.uri == "http://localhost/v1/chat/completions"
    assert str(tiny_gguf.parent) not in repr((good, overflow, model.endpoint))
    with pytest.raises(ProviderError) as refused:
        raise_for_status(overflow)
    assert (overflow.status, refused.value.kind) == (400, "context")


def test_the_converted_model_still_knows_things_and_the_server_stops(tiny_gguf):
    async def ask():
        async with serve(tiny_gguf) as url:
            question = {"role": "user", "content": "What is the capital of France?"}
            body = {"messages": [question], "temperature": 0, "max_tokens": 12}
            return url, httpx.post(f"{url}/chat/completions", json=body, timeout=100, trust_env=False).text

    url, text = asyncio.run(ask())
    assert "Paris" in text
    assert not listening(url)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_server_does_not_outlive_its_parent(tiny_gguf, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD, tiny_gguf], start_new_session=True, **pipes) as parent:
        url = parent.stdout.readline().strip()
        assert listening(url)
        os.killpg(parent.pid, stop)
        # The server shares this pipe, so it ends only when both have gone.
        assert "Traceback" not in parent.communicate(timeout=60)[1]
    while listening(url):
        time.sleep(0.05)


def test_a_model_file_that_is_cut_short(tiny_gguf, tmp_path):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(tiny_gguf.read_bytes()[:5_000_000])
    with pytest.raises(UsageError, match="damaged or cut short"):
        exchanges(LocalModel(ModelSettings(name=f"local/{cut}")))


@pytest.mark.parametrize(
    ("path", "message"), [("missing.gguf", "Can't read"), (__file__, "not a GGUF"), ("", "Can't read")]
)
def test_a_path_that_is_no_model(path, message):
    with pytest.raises(UsageError, match=message):
        LocalModel(ModelSettings(name=f"local/{path}"))


def test_a_wrong_thread_count(monkeypatch):
    monkeypatch.setenv("ABRUN_LOCAL_THREADS", "many")
    with pytest.raises(UsageError, match="ABRUN_LOCAL_THREADS"):
        exchanges(LocalModel(ModelSettings(name="local")))


def test_the_constructor_fetches_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("ABRUN_CACHE", str(tmp_path))
    assert LocalModel(ModelSettings(name="local")).endpoint.startswith("SmolLM2-1.7B-Instruct-Q4_0 on llama")
    assert not list(tmp_path.iterdir())
