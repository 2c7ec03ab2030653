import pytest
from support.browser import NARROW, WIDE, chromium, opened, overflows

from abrun.report.turntax_page import check_lanes, turntax_page
from abrun.traces.turntax.airline import SUITES
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.suite import run_suite
from abrun.traces.turntax.sweeps import Sweeper
from abrun.traces.turntax.trace import Trace


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def built(*traces, costs=None, vdso=True):
    costs = costs or Costs()
    suites = [run_suite(trace, costs, vdso=vdso) for trace in (*traces, *SUITES.values())]
    return turntax_page(suites, Sweeper(20, vdso=vdso).breakeven(costs)), suites


def saved(folder, *traces):
    (folder / "page.html").write_text(built(*traces)[0], encoding="utf-8")
    return folder / "page.html"


def totals(page):
    return " ".join(page.locator(".total b:visible").all_inner_texts())


def test_the_trace_plays_call_by_call(browser, tmp_path):
    with opened(browser, saved(tmp_path)) as page:
        page.clock.install(time=0)
        page.clock.pause_at(1)
        assert totals(page) == "+9 +5 0 2 0"
        page.get_by_role("button", name="Play").click()
        assert totals(page) == "0 0 0 1 0"
        page.clock.run_for(5 * 700)
        assert totals(page) == "+3 +1 0 1 0"
        assert "convert_currency" in page.locator(".now:visible").inner_text()
        page.get_by_role("button", name="Step").click()
        page.clock.run_for(7000)
        assert totals(page) == "+4 +2 0 1 0"
        page.get_by_role("button", name="Play").click()
        page.clock.run_for(60_000)
        assert totals(page) == "+9 +5 0 2 0"
        page.get_by_role("slider").fill("0")
        assert totals(page) == "0 0 0 0 0"


@pytest.mark.parametrize(("dark", "width"), [(False, WIDE), (True, NARROW)])
def test_the_switch_and_the_layout(dark, width, browser, tmp_path):
    with opened(browser, saved(tmp_path), dark=dark, width=width) as page:
        assert not overflows(page)
        assert [figure.locator("circle").count() for figure in page.locator("figure").all()] == [8, 7]
        page.get_by_role("button", name="happy").click()
        assert totals(page) == "0 0 0 0 0"
        assert page.locator(".calls:visible tbody tr").count() == 3


def test_a_trace_s_markup_stays_text(browser, tmp_path):
    markup = '"></script><img src=x onerror=alert(1)>'
    calls = [{"tool": markup, "args": {"a": markup}, "class": "dedup"}]
    trace = Trace.model_validate({"name": markup, "tools": [{"name": markup}], "calls": calls})
    with opened(browser, saved(tmp_path, trace), width=NARROW) as page:
        page.get_by_role("button", name="Step").click()
        assert markup in page.locator(".now:visible").inner_text()
        assert "can't be trusted" in page.locator(".callout:visible").inner_text()
        assert not page.locator("img").count()
        assert not overflows(page)


@pytest.mark.parametrize(("vdso", "lanes"), [(True, [9, 5, 0]), (False, [9, 5, 7])])
def test_selfcheck_reads_the_page(vdso, lanes):
    page, suites = built(vdso=vdso)
    check = check_lanes(page, suites)
    assert ([lane.shown for lane in check.lanes[:3]], check.consistency_check) == (lanes, "ok")
    edited = check_lanes(page.replace('data-adds="1"', 'data-adds="0"', 1), suites)
    assert edited.inconsistencies == ["airline: the naive lane shows 8, not 9."]


def test_free_tokens_never_pay_for_a_fork():
    assert "never pays for itself" in built(costs=Costs(input_price=0, output_price=0))[0]
