import asyncio
import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from abrun.errors import UsageError
from abrun.models.local import convert
from abrun.models.local.server import serve
from abrun.models.local.weights import prepare


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ABRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_two_at_once_convert_once_over_a_killed_attempt(tiny, tiny_gguf, cache, capsys):
    cache.mkdir()
    tiny.gguf.with_suffix(".partial").write_bytes(b"GGUF, cut short")
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(prepare, [tiny, tiny])) == {tiny.gguf}
    assert capsys.readouterr().err.count(f"Converting {tiny.name}") == 1
    assert tiny.gguf.read_bytes() == tiny_gguf.read_bytes()
    assert not list(cache.glob("*.partial"))


def test_a_disk_that_fills_leaves_no_model(tiny, tiny_gguf, cache, monkeypatch):
    def fill(_, target):
        target.write_bytes(b"GGUF")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(convert, "convert", fill)
    with pytest.raises(UsageError, match=r"No space left.*ABRUN_CACHE"):
        prepare(tiny)
    assert {path.suffix for path in cache.iterdir()} <= {".lock"}


def test_too_little_disk_is_refused_before_the_download(tiny):
    with pytest.raises(UsageError, match=r"needs .* GB of disk"):
        prepare(replace(tiny, gguf_bytes=10**18))


async def start(checkpoint):
    async with serve(checkpoint):
        pass


def test_no_network(tiny, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UsageError, match=r"Can't download .* local/PATH.gguf"):
        asyncio.run(start(tiny))
    said = capfd.readouterr().err
    assert f"Downloading {tiny.repository} (0.3 GB" in said
    assert "Traceback" not in said
    assert not tiny.gguf.exists()


def test_an_interrupted_download_leaves_nothing_behind(tiny, tmp_path, monkeypatch, capfd):
    begun, over = threading.Event(), threading.Event()

    class StallingHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in (("ETag", "abc"), ("X-Repo-Commit", tiny.revision), ("Content-Length", "1000")):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            if "/resolve/" not in self.path:
                return self.send_error(404)
            self.do_HEAD()
            begun.set()
            return over.wait(60)

    async def interrupt():
        starting = asyncio.create_task(start(tiny))
        assert await asyncio.to_thread(begun.wait, 60)
        assert list(tmp_path.rglob("*.incomplete"))
        starting.cancel()
        await asyncio.wait([starting])

    with ThreadingHTTPServer(("127.0.0.1", 0), StallingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        try:
            asyncio.run(interrupt())
        finally:
            over.set()
            hub.shutdown()
    assert not list(tmp_path.rglob("*.incomplete"))
    assert not tiny.gguf.exists()
    assert "Traceback" not in capfd.readouterr().err
