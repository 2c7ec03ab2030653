import pytest

from abrun.errors import UsageError
from abrun.models.local.weights import Checkpoint, prepare

TINY = Checkpoint(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    272_000_000,
    92_000_000,
    8192,
)


@pytest.fixture(scope="session")
def tiny():
    """The built-in model's small sibling."""
    return TINY


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ABRUN_CACHE", str(tmp_path_factory.mktemp("cache")))
        try:
            return prepare(TINY)
        except UsageError as error:
            if "Can't download" not in str(error):
                raise
            pytest.skip(str(error))


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("ABRUN_LOCAL_THREADS", "1")
