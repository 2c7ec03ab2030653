"""Which results read as failures, and of which that can't be told."""

import json

import pytest

from abrun.tools.failure import is_failure


@pytest.mark.parametrize(
    "text",
    [
        '{\n "id": 7,\n "error": "db down"\n}',
        json.dumps({"tried": [{"seat": n} for n in range(99)], "error": "full"}),
        "{'success': False}",
        '{"status": "error", "message": "db down"}',
        '{"isError": true}',
        "Error: no seat",
        "ValueError('no seat')",
        "Error executing tool 'book'",
        "Call id: call_1\nError:\nno seat",
        "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:",
        "Exit code 1",
        "<tool_use_error>No such file</tool_use_error>",
    ],
)
def test_failures(text):
    assert is_failure(text) is True


@pytest.mark.parametrize(
    "text",
    [
        "Sorry, that did not work",
        "HTTP 503",
        "Error handling in Go, a short guide",
        '{\n "detail": "Not found"\n}',
        '{"jobs": [{"error": "db down"}]}',
        '{"last_error": "db down", "status": "failed"}',
        'Script completed\nOutput:\n{"exit_code":2}',
    ],
)
def test_what_cannot_be_told(text):
    assert is_failure(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"ok": true, "error": null}',
        "import os\nraise ValueError",
        "Total: 503",
        "Process exited with code 0",
    ],
)
def test_successes(text):
    assert is_failure(text) is False


def test_a_flag_settles_it():
    assert (is_failure("Error: a line of the file", False), is_failure("Fine.", True)) == (False, True)
