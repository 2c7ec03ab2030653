import pytest
from support.browser import NARROW, WIDE, chromium, opened, overflows
from support.logs import chat, write_lines

from abrun.report.audit import audit_document
from abrun.report.render import html
from abrun.traces.audit import audit

HOSTILE = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>" + "w" * 100


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def page_of(folder, *records):
    path = folder / "audit.html"
    write_lines(folder / "log.jsonl", *records)
    path.write_text(html.page(audit_document(audit(folder, policy="tau-airline"))), encoding="utf-8")
    return path


@pytest.mark.parametrize(("dark", "width"), [(False, WIDE), (True, NARROW)])
def test_figures_show_and_logged_text_stays_text(browser, tmp_path, dark, width):
    failure = (HOSTILE, HOSTILE, f"Error: {HOSTILE}")
    episode = chat(failure, failure, (HOSTILE, {}, "ok"), *[("get_user", {}, "1")] * 2)
    write_lines(tmp_path / "spans.json", {"resourceSpans": []})
    with opened(browser, page_of(tmp_path, episode, {"type": HOSTILE}), dark=dark, width=width) as page:
        top = page.inner_text("header")
        assert "1 file was left out" in top and "OpenTelemetry" in top
        assert f"{HOSTILE[:100]} wastes most: 2 of its 3 calls" in top
        assert page.locator("#by-tool tbody tr").count() == 2
        for summary in page.locator("summary").all():
            summary.click()
        assert f"Error: {HOSTILE}" in page.inner_text("#worst-episodes")
        assert "log.jsonl, line 2" in page.inner_text("#left-out")
        assert page.locator("img").count() == 0
        assert not overflows(page)


@pytest.mark.parametrize(
    ("calls", "words"), [([], "no tool call"), ([("a", {}, "It went wrong")], "is unknown")]
)
def test_what_the_logs_do_not_show_is_no_zero(browser, tmp_path, calls, words):
    with opened(browser, page_of(tmp_path, chat(*calls))) as page:
        assert words in page.inner_text(".lead")
        assert "could address 0" not in page.inner_text("header")
        assert "0.0%" not in page.inner_text("main")
