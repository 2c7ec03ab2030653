"""The three renderers, on documents made by hand."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from abrun.report.document import Document, Paragraph, Section, Table, Text, Verbatim, shortened
from abrun.report.render.html import page
from abrun.report.render.markdown import markdown
from abrun.report.render.terminal import print_document
from abrun.report.text import code, printable

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@given(st.text("ab1 \n\t\\`*_[]()<>!|&~$#:/.-+=;\x1b", min_size=1).filter(str.strip))
def test_any_text_comes_through_markdown_as_it_is(text):
    blocks = [Paragraph(text), Paragraph(code(text.strip())), Table(["h"], [[text], [Text(text, code=True)]])]
    tokens = [token for token in GITHUB.parse(markdown(Document("t", "", blocks))) if token.type == "inline"]
    kinds = {1: "text", 2: "code_inline", 4: "text", 5: "code_inline"}
    for number, kind in kinds.items():
        found = [(child.type, child.content.strip()) for child in tokens[number].children]
        assert found == [(kind, " ".join(printable(text).split()))]


def test_a_mention_notifies_nobody():
    assert "@team" not in markdown(Document("t", "", [Table(["h"], [["ask @team"]])]))


def test_a_name_is_set_apart_and_a_backtick_is_not():
    html = page(Document("t", "", [Paragraph(f"{code('<a>')} and `b`")]))
    assert "<code>&lt;a&gt;</code> and `b`" in html


@pytest.fixture
def printed(capsys, monkeypatch):
    def show(*blocks, columns=60):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_document(Document("", "", [], [Section("", blocks)]))
        return capsys.readouterr().out.splitlines()

    return show


def test_columns_that_cannot_fit_go_below(printed):
    faults = [f"fault{n:02}" for n in range(20)]
    lines = printed(Table(["tool", *faults], [["look_up", *["10/10"] * 20]], range(1, 21)))
    assert max(map(len, lines)) <= 60
    assert " ".join(lines).count("10/10") == 20
    assert sum(line.startswith("look_up") for line in lines) == 4


def test_a_figure_or_a_command_is_never_broken(printed):
    command = "abrun show " + "--option value " * 9 + "end"
    lines = printed(
        Table(["name", "a long header"], [["word " * 30, "10 of 10"]], range(1, 2)), Verbatim(command)
    )
    assert lines[-1] == command
    assert max(map(len, lines[:-1])) <= 60
    assert sum(line.endswith("10 of 10") for line in lines) == 1


def test_a_shortened_table_says_how_much_it_left_out():
    table = Table(["n"], [["1"], ["2"], ["3"]])
    document = Document("", "", [shortened(table, 2, "the file")])
    kept, note = document.brief().opening
    assert (kept.rows, note.text) == ([["1"], ["2"]], "And 1 more, in the file.")
    assert ("| 3 |" in markdown(document), "more" in markdown(document)) == (True, False)
    assert shortened(table, 3) is table


def test_wide_characters_keep_the_sides_apart(printed):
    lines = printed(Table(["a", "b"], [["予約を確認してください" * 5, "ok " * 40]], layout="sides"))
    assert len({cell_len(re.split("[|+]", line)[0]) for line in lines}) == 1
    assert "".join(line.partition("|")[0].strip() for line in lines[2:]) == "予約を確認してください" * 5


def test_colour_reaches_only_a_terminal_that_wants_it(printed, monkeypatch):
    table = Table([], [["a", Text("\x1b[31mb", "bad")]])
    assert printed(table) == [r"a  \x1b[31mb"]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert printed(table) == ["a  \x1b[31m\\x1b[31mb\x1b[0m"]
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed(table) == [r"a  \x1b[31mb"]
