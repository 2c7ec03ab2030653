import pytest
from support.browser import NARROW, WIDE, chromium, opened, overflows
from support.logs import chat, write_lines

from abrun.report.audit import audit_page
from abrun.traces.audit import audit

HOSTILE = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>" + "w" * 100


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def page_of(folder, *records):
    path = folder / "audit.html"
    result = audit(write_lines(folder / "log.jsonl", *records), policy="tau-airline")
    path.write_text(audit_page(result), encoding="utf-8")
    return path


@pytest.mark.parametrize(("dark", "width"), [(False, WIDE), (True, NARROW)])
def test_figures_show_and_logged_text_stays_text(browser, tmp_path, dark, width):
    episode = chat((HOSTILE, HOSTILE, f"Error: {HOSTILE}"), (HOSTILE, {}, "ok"), *[("get_user", {}, "1")] * 2)
    with opened(browser, page_of(tmp_path, episode, {"type": HOSTILE}), dark=dark, width=width) as page:
        assert "1 of 4 calls, 25.0%" in page.inner_text("#finding")
        assert page.locator("#tools tbody tr").count() == 2
        assert page.locator("#recovery i:visible").count() == 1
        page.click("#worst summary")
        page.click("#skipped summary")
        assert f"Error: {HOSTILE}" in page.inner_text("#worst")
        assert "log.jsonl, line 2" in page.inner_text("#skipped")
        assert page.locator("img").count() == 0
        assert not overflows(page)


def test_logs_without_calls(browser, tmp_path):
    with opened(browser, page_of(tmp_path, chat())) as page:
        assert "no tool call" in page.inner_text("#finding")
        assert page.inner_text(".stat.accent b") == "unknown"
