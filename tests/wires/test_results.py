"""Which of a client's results read as failures."""

import pytest

from abrun.tools.failure import is_failure


@pytest.mark.parametrize(
    ("text", "is_error"),
    [
        ('{\n "id": 7,\n "error": "db down"\n}', True),
        ("{'success': False}", True),
        ('{"status": "error", "message": "db down"}', True),
        ('{"isError": true}', True),
        ('{"ok": true, "error": null}', False),
        ('{"jobs": [{"error": "db down"}]}', False),
        ('{"last_error": "db down", "status": "failed"}', False),
    ],
)
def test_json_is_an_error_by_its_top_level(text, is_error):
    assert bool(is_failure(text)) == is_error


@pytest.mark.parametrize(
    ("text", "hints"),
    [
        ("Sorry, that did not work", True),
        ("HTTP 503", True),
        ('{\n "detail": "Not found"\n}', True),
        ("import os\nraise ValueError", False),
        ("Total: 503", False),
    ],
)
def test_what_is_too_doubtful_to_serve(text, hints):
    assert (is_failure(text) is None) == hints
