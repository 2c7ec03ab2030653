"""The built-in model's GGUF file: downloaded and converted once, into the user's cache."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from abrun.errors import UsageError
from abrun.files import cache_folder

QUANTISATION = "Q4_0"


@dataclass(frozen=True)
class Checkpoint:
    repository: str
    revision: str
    download_bytes: int
    gguf_bytes: int
    context_tokens: int
    shards: tuple[str, ...] = ("model.safetensors",)

    @property
    def files(self) -> tuple[str, ...]:
        return ("config.json", "tokenizer.json", "tokenizer_config.json", *self.shards)

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def gguf(self) -> Path:
        return cache_folder() / f"{self.name}-{self.revision[:8]}-{QUANTISATION}.gguf"


SMOLLM3 = Checkpoint(
    "HuggingFaceTB/SmolLM3-3B",
    "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
    download_bytes=6_168_000_000,
    gguf_bytes=1_870_000_000,
    context_tokens=65_536,
    shards=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
)


def prepare(checkpoint: Checkpoint) -> Path:
    """The path of the checkpoint's GGUF file, built if missing. The build is atomic, and one process does it."""
    from filelock import FileLock, Timeout

    target = checkpoint.gguf
    if target.is_file():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(target.with_suffix(".lock"))
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            notify(f"Waiting for another process that is preparing {checkpoint.name}.")
            held = lock.acquire()
        with held:
            if not target.is_file():
                _build(checkpoint, target)
    except OSError as error:
        raise UsageError(
            f"Can't write {target}: {error.strerror or error}. Set ABRUN_CACHE to another folder."
        ) from None
    return target


def notify(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _build(checkpoint: Checkpoint, target: Path) -> None:
    from abrun.models.local.convert import convert

    # The lock makes a fixed name safe, and so the leftovers of killed attempts never pile up.
    partial = target.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    _require_space(target.parent, checkpoint.gguf_bytes, "ABRUN_CACHE")
    files = _download(checkpoint)
    notify(f"Converting {checkpoint.name}, once, to {target} ({_size(checkpoint.gguf_bytes)}).")
    try:
        convert(files, partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except (ValueError, KeyError) as error:
        raise UsageError(
            f"The download in {files[0].parent} is damaged ({error}). Delete it and run again."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def _download(checkpoint: Checkpoint) -> list[Path]:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    repository, revision, files = checkpoint.repository, checkpoint.revision, checkpoint.files
    if not all(isinstance(try_to_load_from_cache(repository, n, revision=revision), str) for n in files):
        cache = Path(constants.HF_HUB_CACHE)
        notify(
            f"Downloading {repository} ({_size(checkpoint.download_bytes)}, Apache-2.0), once, to {cache}. "
            f"It will then be converted to a file of {_size(checkpoint.gguf_bytes)}. Ctrl-C stops this."
        )
        _require_space(cache, checkpoint.download_bytes + checkpoint.gguf_bytes, "HF_HOME")
    try:
        return [Path(hf_hub_download(repository, name, revision=revision)) for name in files]
    except Exception as error:  # The client raises OSErrors, its HTTP library's errors and its downloader's.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"Can't download {repository}: {cause}. Check the network and run again, "
            "or use a model that you have: --model local/PATH.gguf."
        ) from None


def _require_space(folder: Path, needed: int, variable: str) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < needed:
        raise UsageError(
            f"The local model needs {_size(needed)} of disk, and {folder} has {_size(free)} free. "
            f"Make room, or set {variable} to another folder."
        )


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB"
