"""BFCL's package pins libraries that abrun can't share, so it is unpacked into the cache and never installed."""

import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from abrun import UsageError
from abrun.files import cache_folder

VERSION = "2026.3.23"
# Versions and hashes. Of all that BFCL requires, its multi-turn sets import only mpmath.
_WHEELS = {
    "bfcl_eval": (VERSION, "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"),
    "mpmath": ("1.3.0", "a0b2b9fe80bbcd81a6647ff13108738cfb482d481d826cc0e02f5b35e5c88d2c"),
}


def load() -> Path:
    """Make `bfcl_eval` importable, and give its folder."""
    home = fetch()
    package = home / "bfcl_eval" / "bfcl_eval"
    sys.path.insert(0, str(package.parent))
    try:
        found = Path(import_module("bfcl_eval").__path__[0])
    finally:
        sys.path.remove(str(package.parent))
    if found != package:
        raise UsageError(f"Another copy of BFCL is already imported, from {found}. Run abrun without it.")
    if str(home / "mpmath") not in sys.path:
        sys.path.append(str(home / "mpmath"))  # Last, so that it never shadows the user's own.
    return package


def fetch() -> Path:
    """Download and unpack the packages, once, and return their folder. It is created atomically."""
    home = cache_folder().absolute() / f"bfcl-{VERSION}"
    if home.is_dir():
        return home
    print(
        f"Fetching bfcl-eval {VERSION} (Apache-2.0) and mpmath (BSD), 2.5 MB, once, to {home}.",
        file=sys.stderr,
    )
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=home.parent) as name:
            scratch = Path(name)
            _download(scratch)
            for wheel in scratch.glob("*.whl"):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(scratch / "unpacked" / wheel.name.partition("-")[0])
            (scratch / "unpacked").rename(home)
    except OSError as error:
        if not home.is_dir():  # If it exists, another process was quicker.
            raise UsageError(
                f"Can't write {home}: {error.strerror or error}. Set ABRUN_CACHE to another folder."
            ) from None
    return home


def _download(folder: Path) -> None:
    """Download the wheels with pip, which knows the user's index, proxy and certificates, and checks the hashes."""
    pins = folder / "pins.txt"
    pins.write_text(
        "".join(f"{name}=={version} --hash=sha256:{sha}\n" for name, (version, sha) in _WHEELS.items()),
        "utf-8",
    )
    options = ["--no-deps", "--only-binary=:all:", "--require-hashes", "--no-input", "--retries=1", "--quiet"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pip", "download", *options, "--requirement", pins, "--dest", folder],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"pip exited with {done.returncode}"]
        errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
        cause = (errors or lines)[-1].partition(". ")[0].rstrip(".")
        raise UsageError(
            f"Can't fetch BFCL: {cause}. Check the network and pip's index settings, and run again. "
            f"Offline, set PIP_FIND_LINKS to a folder with the wheels of bfcl-eval {VERSION} and mpmath 1.3.0."
        )
