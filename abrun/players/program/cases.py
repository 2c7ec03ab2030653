"""`--cases`: a JSONL or CSV file with one instance in each row."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from abrun.errors import UsageError
from abrun.files import read_text
from abrun.tools.calls import as_json

Row = dict[str, Any]
MAX_FILE_BYTES = 100_000_000
MAX_ROW_BYTES = 120_000  # Linux passes no longer a variable than 128 KiB.
_NAME_COLUMNS = ("id", "case", "name")
_DELIMITERS = ",;\t"
_TOTAL = re.compile(r"(grand |sub[- ]?)?totals?:?", re.IGNORECASE)
_NUMBER = re.compile(r"\W*\d[\d\W]*|=SUM\(.*", re.IGNORECASE)
_MIN_ROWS_TO_COMPARE = 3


def read_cases(path: Path) -> list[tuple[str, Row]]:
    """Each row under its name: its `id`, `case` or `name` if that tells the rows apart, or else its number."""
    text = read_text(path, MAX_FILE_BYTES)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    by_line = dict(_json_rows(path, text) if is_json else _csv_rows(path, text))
    for line, what in () if is_json else _strays(by_line):
        raise UsageError(
            f"{path}, line {line}: this row looks like {what}, and not like a case. Delete it."
            " If it is a case, use JSONL, whose rows are all taken."
        )
    for line, row in by_line.items():
        if len(as_json(row).encode()) > MAX_ROW_BYTES:
            raise UsageError(
                f"{path}, line {line}: the case is larger than the limit of {MAX_ROW_BYTES:,} bytes."
                " Keep long text in a file, and name that in the row."
            )
    if not (rows := list(by_line.values())):
        raise UsageError(
            f"{path} has no cases. It needs a JSON object on each line, or a CSV header and rows."
        )
    return list(zip(_names(rows), rows, strict=True))


def variables(row: Row) -> dict[str, str]:
    """The whole row, and each column by itself, so that a command can pass one to a program that is not changed."""
    texts = {key: value if isinstance(value, str) else as_json(value) for key, value in row.items()}
    columns = {
        variable: texts[key].encode(errors="replace").decode()
        for variable, (key, *others) in _columns_by_variable(row).items()
        if not others and "\0" not in texts[key]  # No variable can hold one.
    }
    return {"ABRUN_CASE": as_json(row), **columns}


def refuse_shared_variables(rows: Iterable[Row], commands: Iterable[str | None]) -> None:
    """A variable that could mean two columns is not set, so no command may name it."""
    named = set(re.findall(r"ABRUN_CASE_\w*", " ".join(filter(None, commands)), re.ASCII))
    for columns in dict.fromkeys(map(tuple, rows)) if named else ():
        for variable, keys in _columns_by_variable(columns).items():
            if len(keys) > 1 and variable in named:
                raise UsageError(
                    f"${variable} could be the column '{keys[0]}' or '{keys[1]}'. Give them names that differ in their"
                    " ASCII letters or digits, or read the row from $ABRUN_CASE."
                )


def _columns_by_variable(columns: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in columns:
        found.setdefault(f"ABRUN_CASE_{re.sub('[^A-Za-z0-9]+', '_', key).strip('_').upper()}", []).append(key)
    return found


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = error.msg if isinstance(error, json.JSONDecodeError) else "too long or deep a value"
            raise UsageError(
                f"{path}, line {number}: not valid JSON ({problem}). Put one whole object on each line."
            ) from None
        if not isinstance(row, dict):
            raise UsageError(f'{path}, line {number}: a case must be a JSON object, such as {{"id": "a"}}.')
        yield number, row


def _csv_rows(path: Path, text: str) -> Iterator[tuple[int, Row]]:
    records = _records(path, text)
    first, header = next(records, (0, []))
    header = [name.strip() for name in header]
    for name, times in Counter(filter(None, header)).items():
        if times > 1:
            raise UsageError(f"{path}, line {first}: the header has two columns named '{name}'.")
    for number, cells in records:
        cells += [""] * (len(header) - len(cells))
        for position, cell in enumerate(cells):
            if cell.strip() and not (position < len(header) and header[position]):
                raise UsageError(
                    f"{path}, line {number}: column {position + 1} has no name in the header, on line {first}."
                    " The header must be the first row, and a cell that holds the separator needs quotes."
                )
        yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _strays(by_line: dict[int, Row]) -> Iterator[tuple[int, str]]:
    """The rows that a spreadsheet has beside its data, each with what it seems to be."""
    for line, row in by_line.items():
        filled = [cell.strip() for cell in row.values() if cell.strip()]
        words = [cell for cell in filled if not _NUMBER.fullmatch(cell)]
        if len(row) > 1 and filled == list(row):
            yield line, "the header again"
        elif len(words) == 1 < len(filled) and _TOTAL.fullmatch(words[0]):
            yield line, "a total"
    for line in (min(by_line), max(by_line)) if len(by_line) > _MIN_ROWS_TO_COMPARE else ():
        row, others = by_line[line], [other for number, other in by_line.items() if number != line]
        gaps = [key for key, cell in row.items() if not cell.strip() and all(o[key].strip() for o in others)]
        if gaps and any(_is_sum(row[key], [other[key] for other in others]) for key in row):
            yield line, "a total"
        elif len(gaps) > len(row) / 2:
            yield line, "a note or a row of units"


def _is_sum(cell: str, column: list[str]) -> bool:
    try:
        terms = [float(each) for each in column]
        return sum(map(bool, terms)) >= _MIN_ROWS_TO_COMPARE and math.isclose(float(cell), sum(terms))
    except ValueError:
        return False


def _records(path: Path, text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line."""
    opening = text.lstrip().partition("\n")[0]
    delimiter = max(_DELIMITERS, key=opening.count)
    # A cell keeps its spaces, unless the header shows that one follows every separator.
    spaced = 0 < opening.count(delimiter) == opening.count(f"{delimiter} ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        for cells in reader:
            is_excels_hint = reader.line_num == 1 and opening[:-1].lower() == "sep="
            if any(map(str.strip, cells)) and not is_excels_hint:
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: not valid CSV ({error}).") from None


def _names(rows: list[Row]) -> list[str]:
    for wanted in _NAME_COLUMNS:
        values = [next((row[key] for key in row if key.lower() == wanted), None) for row in rows]
        names = [str(value).strip() for value in values if isinstance(value, str | int)]
        if all(name and name.isprintable() for name in names) and len(set(names)) == len(rows):
            return names
    return [str(number) for number in range(1, len(rows) + 1)]
