"""A report's last line ties it to its run's record, so that `abrun check` need not know how it is worded."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from abrun.errors import UsageError
from abrun.files import write_atomically
from abrun.record.store import TRIALS, RunFolder

FIGURES = {"harms.svg", "effects.svg", "clean.svg", "completion.svg", "curve.svg"}
STAMPED = {"report.html", "report.md", "summary.md", "junit.xml", *FIGURES}
_STAMP = re.compile(rb"<!-- abrun: record (\w{64}), file (\w{64}) -->\s*\Z")
_STAMP_BYTES = 400


def record_digest(folder: RunFolder) -> str:
    """Line endings don't count, here or in a report, since git may change them."""
    digest = hashlib.sha256()
    with (folder.path / TRIALS).open("rb") as file:
        for line in file:
            digest.update(line.strip())
    return digest.hexdigest()


def write_stamped(folder: RunFolder, out: Path, files: Mapping[str, str]) -> list[Path]:
    """A CSV has no place for a stamp, and is checked by its cells. Without a byte order mark Excel misreads it."""
    try:
        record = record_digest(folder)
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            content = text.encode("utf-8-sig" if name.endswith(".csv") else "utf-8")
            if not name.endswith(".csv"):
                content += f"\n<!-- abrun: record {record}, file {_digest(record, content)} -->\n".encode()
            write_atomically(out / name, content)
    except OSError as error:
        raise UsageError(f"Can't write in {out}: {error.strerror}. Give another folder with --out.") from None
    return [out / name for name in files]


def read_stamp(content: bytes) -> tuple[str, bool] | None:
    """The record that a file names, and whether the file is as it was written."""
    if not (found := _STAMP.search(content, max(len(content) - _STAMP_BYTES, 0))):
        return None
    record = found[1].decode()
    return record, found[2].decode() == _digest(record, content[: found.start()])


def _digest(record: str, content: bytes) -> str:
    text = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()
    return hashlib.sha256(record.encode() + text).hexdigest()
