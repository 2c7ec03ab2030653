import json

import pytest

from abrun.errors import UsageError
from abrun.players.program.cases import read_cases, variables

ROWS = [{"id": "007", "text": 'Pay $(rm x), "now"; 1.10'}, {"id": "b", "text": "Zoë\nagain"}]
CSV = 'id,text\n007,"Pay $(rm x), ""now""; 1.10"\nb,"Zoë\nagain"\n'
JSONL = "".join(f"{json.dumps(row)}\n" for row in ROWS)


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_cases(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.csv", CSV),
        ("CASES.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("cases.csv", "\n" + CSV.replace("id,text", " id , text ,,") + ",,\n\n"),
        ("cases.csv", 'sep=;\nid;text\n007;"Pay $(rm x), ""now""; 1.10"\nb;"Zoë\nagain"'),
        ("cases.tsv", 'id\ttext\n007\tPay $(rm x), "now"; 1.10\nb\t"Zoë\nagain"'),
        ("cases.csv", CSV.replace("id,", "id, ").replace(',"', ', "')),
        ("cases.jsonl", JSONL),
        ("cases.txt", "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n")),
    ],
)
def test_files_as_people_save_them_give_the_same_text(tmp_path, name, text):
    assert read(tmp_path, name, text) == [("007", ROWS[0]), ("b", ROWS[1])]


def test_rows_that_no_column_tells_apart_are_numbered(tmp_path):
    assert [name for name, _ in read(tmp_path, "cases.csv", "id,x\na,1\na,2")] == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cases.csv", "id,text\n", "has no cases"),
        ("cases.csv", "id,id\na,b", "two columns named 'id'"),
        ("cases.csv", "My cases,\nid,text\na,b", "line 2: column 2 has no name"),
        ("cases.csv", 'id,text\na,"open\nb,c', "not valid CSV"),
        ("cases.jsonl", '{"id": 1}\n{"id": ', "line 2: not valid JSON"),
        ("cases.jsonl", "[1]", "must be a JSON object"),
        ("cases.jsonl", json.dumps({"text": "x" * 130_000}), "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, name, text)


SHEET = "id,prompt,total\nA1,Refund it,12.5\nA2,Cancel it,30\nA3,Return it,7.25\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHEET + "Total,,49.75", "line 5: this row looks like a total"),
        (SHEET + ',GRAND TOTAL:,"$1,049.75"', "line 5: .* a total"),
        (SHEET + "Summe,,49.75", "line 5: .* a total"),
        (SHEET.replace("A2", "Subtotal,,=SUM(C2:C2)\nA2"), "line 3: .* a total"),
        (SHEET + "Exported on 2 January", "line 5: .* a note"),
        (SHEET.replace("A1", ",,EUR\nA1"), "line 2: .* units"),
        (SHEET + SHEET, "line 5: .* the header again"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_row_that_is_no_case_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, "cases.csv", text)


@pytest.mark.parametrize(
    "row", ["total,What is my total?,3", "A4,,5", "A4,Refund all three,49.75", ",Hello,1"]
)
def test_an_unusual_case_is_still_a_case(tmp_path, row):
    assert len(read(tmp_path, "cases.csv", SHEET + row)) == 4


def test_any_row_fits_in_a_variable():
    row = {"text": "a\0b \ud83d é"}
    assert json.loads(variables(row)["ABRUN_CASE"].encode()) == row
    assert not any(b"\0" in (name + value).encode() or "=" in name for name, value in variables(row).items())


@pytest.mark.parametrize(
    ("columns", "variable"), [("注文,金額", "ABRUN_CASE_"), ("order id,order_id", "ABRUN_CASE_ORDER_ID")]
)
def test_two_columns_never_share_a_variable(inject, here, columns, variable):
    ((_, row),) = read(here, "cases.csv", f"id,{columns}\na,1,2")
    assert set(variables(row)) == {"ABRUN_CASE", "ABRUN_CASE_ID"}
    with pytest.raises(UsageError, match=f"{variable} could be the column"):
        inject(f'echo "${variable}"', cases="cases.csv")
