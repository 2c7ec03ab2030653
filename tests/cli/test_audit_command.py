import os
import subprocess

import pytest
from support.cli import COMMAND, abrun, abrun_json
from support.logs import chat, write_lines

HOSTILE = "[red]\x1b[2J"


@pytest.fixture
def folder(tmp_path):
    write_lines(tmp_path / "log.jsonl", chat((HOSTILE, {}, "Error"), *[("get_user", {}, "1")] * 2))
    return tmp_path


def test_terminal(folder):
    (folder / "notes.txt").write_text("hello")
    shown = abrun("audit", ".", "--policy", "tau-airline", cwd=folder).stdout
    for words in (
        "1 episode, 3 turns, 3 calls",
        "tau-airline preset",
        "1 of 3 calls",
        "log.jsonl, line 1",
        "notes.txt",
    ):
        assert words in shown
    assert "[red]\\x1b[2J" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_the_page_is_written_though_the_pipe_is_closed(folder, options):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "audit", ".", "--html", "a.html", *options]
    subprocess.run(command, cwd=folder, stdout=writer, stderr=writer)
    os.close(writer)
    assert "get_user" in (folder / "a.html").read_text()


def test_json_with_files_written_and_passes_the_gate(folder):
    result = abrun_json("audit", "log.jsonl", "--html", "a.html", "--write-policy", "p.toml", cwd=folder)
    assert (result["schema"], result["totals"]["calls"], result["totals"]["invalid_calls"]) == (
        "abrun.audit/1",
        3,
        None,
    )
    assert "get_user" in (folder / "a.html").read_text()
    assert "[tools.get_user]" in (folder / "p.toml").read_text()
    abrun("check", write_lines(folder / "audit.json", result))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "Can't read missing.json"),
        (["p.toml"], "Found no episode in p.toml"),
        (["log.jsonl", "--tools", "p.toml"], "p.toml is not valid JSON"),
        (["log.jsonl", "--tools", "log.jsonl"], "holds no tool schema"),
        (["log.jsonl", "--write-policy", "p.toml"], "p.toml exists"),
        (["log.jsonl", "--html", "log.jsonl"], "is not a page"),
        (["log.jsonl", "--html", "no/a.html"], "there is no folder"),
    ],
)
def test_wrong_usage(folder, arguments, message):
    (folder / "p.toml").write_text("deny = []")
    assert message in abrun("audit", *arguments, cwd=folder, status=2).stderr
    assert (folder / "p.toml").read_text() == "deny = []"
