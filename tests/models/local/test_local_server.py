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
from openai import AsyncOpenAI, BadRequestError
from support.routes import TOOLS, request_of, turn_of
from yarl import URL

from abrun import Result, Toolbox
from abrun.errors import UsageError
from abrun.models.failures import ProviderError, raise_for_status
from abrun.models.local import model as local
from abrun.models.local.model import LocalModel
from abrun.models.local.server import serve
from abrun.models.local.worker import free_cores
from abrun.models.replies import read_reply
from abrun.models.settings import ModelSettings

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


def using(model, work=None):
    async def run():
        try:
            await model.open()
            return work and await work(model)
        finally:
            await model.close()

    return asyncio.run(run())


@pytest.fixture
def built_in(tiny, tiny_gguf, monkeypatch):
    """The built-in route, on the small model."""
    monkeypatch.setenv("ABRUN_CACHE", str(tiny_gguf.parent))
    monkeypatch.setattr(local, "SMOLLM3", tiny)
    return lambda **settings: LocalModel(ModelSettings(name="local", temperature=0, **settings))


def test_a_later_turn_and_a_fork_reuse_the_prefix(built_in, tiny_gguf):
    async def play(model):
        histories = [(), (turn_of(),), (turn_of(result=Result.error("No.")),)]
        return [await model.send(request_of(*turns)) for turns in histories]

    exchanges = using(built_in(max_tokens=8), play)
    first, later, fork = (read_reply(exchange).usage for exchange in exchanges)
    assert first.cached_tokens == 0 < first.prompt_tokens - 1 <= later.cached_tokens < fork.cached_tokens
    assert str(tiny_gguf.parent) not in repr(exchanges)


def test_a_simulated_users_turn_does_not_evict_the_agents_prefix(built_in):
    async def play(model):
        requests = [request_of(), request_of(tools=Toolbox(), system="Be a customer."), request_of(turn_of())]
        return [read_reply(await model.send(request)).usage for request in requests]

    first, _, later = using(built_in(max_tokens=2), play)
    assert later.cached_tokens >= first.prompt_tokens - 1


@pytest.mark.parametrize("stream", [False, True])
def test_openais_client_is_answered(built_in, stream):
    async def ask(model):
        async def handle(request):
            exchange = await model.chat(request.content)
            return httpx.Response(exchange.status, text=exchange.response_body, headers=exchange.headers)

        client = AsyncOpenAI(
            api_key="x", http_client=httpx.AsyncClient(transport=httpx.MockTransport(handle))
        )
        question = {"role": "user", "content": [{"type": "text", "text": "Who are you?"}]}
        answer = await client.chat.completions.create(
            model="any", messages=[question], temperature=0, max_completion_tokens=12, stream=stream
        )
        with pytest.raises(BadRequestError, match="can't read"):
            await client.chat.completions.create(model="any", messages=[{}])
        if stream:
            return "".join([choice.delta.content or "" async for chunk in answer for choice in chunk.choices])
        return answer.choices[0].message.content

    assert len(using(built_in(), ask).split()) >= 4  # Which words they are depends on the CPU.


def test_the_context_grows_up_to_the_models_own(built_in, monkeypatch):
    monkeypatch.setattr(local, "CONTEXT_TOKENS", 256)
    monkeypatch.setattr(local, "_EPISODE_TOKENS", 0)

    async def ask(model):
        return [await model.send(request_of(user="word " * count)) for count in (100, 9000)]

    grown, overflow = using(built_in(max_tokens=2), ask)
    assert read_reply(grown).usage.prompt_tokens > 256
    with pytest.raises(ProviderError) as refused:
        raise_for_status(overflow)
    assert refused.value.kind == "context"


def test_a_task_that_cannot_fit_is_refused_before_it_runs(tiny_gguf):
    with pytest.raises(UsageError, match="65,536"):
        LocalModel(ModelSettings(name="local")).fit("", "word " * 100_000, TOOLS)
    own = LocalModel(ModelSettings(name=f"local/{tiny_gguf}"))
    own.fit("", "word " * 9000, TOOLS)
    with pytest.raises(UsageError, match="8,192"):
        using(own)


def test_a_file_is_asked_in_its_own_template(tiny_gguf, capfd):
    model = LocalModel(ModelSettings(name=f"local/{tiny_gguf}", max_tokens=4))
    exchange = using(model, lambda model: model.send(request_of()))
    assert json.loads(exchange.request_body)["tools"][0]["function"]["name"] == "get_order"
    assert read_reply(exchange).served_model == tiny_gguf.stem
    assert "no place for tool calls" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("percents", "own", "count"),
    [([100, 100], 198, 2), ([100, 100], 120, 1), ([100] * 2, 30, 1), ([5, 100, 5, 5], 0, 3)],
)
def test_only_free_cores_are_used(percents, own, count):
    assert free_cores(range(len(percents)), percents, own) == count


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
        using(LocalModel(ModelSettings(name=f"local/{cut}")))


@pytest.mark.parametrize(
    ("path", "message"), [("missing.gguf", "Can't read"), (__file__, "not a GGUF"), ("", "Can't read")]
)
def test_a_path_that_is_no_model(path, message):
    with pytest.raises(UsageError, match=message):
        LocalModel(ModelSettings(name=f"local/{path}"))


def test_a_wrong_thread_count(monkeypatch):
    monkeypatch.setenv("ABRUN_LOCAL_THREADS", "many")
    with pytest.raises(UsageError, match="ABRUN_LOCAL_THREADS"):
        using(LocalModel(ModelSettings(name="local")))


def test_the_constructor_fetches_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("ABRUN_CACHE", str(tmp_path))
    assert LocalModel(ModelSettings(name="local")).endpoint.startswith("SmolLM3-3B-Q4_0 on llama")
    assert not list(tmp_path.iterdir())
