import pytest
from support.browser import NARROW, WIDE, chromium, opened, overflows

from abrun.report.render import html
from abrun.report.turntax import turntax_page
from abrun.traces.turntax.airline import SUITES
from abrun.traces.turntax.costs import Costs
from abrun.traces.turntax.playback import self_check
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
    return html.page(turntax_page(suites, Sweeper(20, vdso=vdso).breakeven(costs))), suites


def saved(folder, *traces):
    (folder / "page.html").write_text(built(*traces)[0], encoding="utf-8")
    return folder / "page.html"


def totals(page):
    return " ".join(page.locator(".lane output").all_inner_texts())


def test_the_trace_plays_call_by_call(browser, tmp_path):
    with opened(browser, saved(tmp_path)) as page:
        page.clock.install(time=0)
        page.clock.pause_at(1)
        assert totals(page) == "9 5 0 2 0"
        page.get_by_role("button", name="Play").click()
        assert totals(page) == "0 0 0 1 0"
        page.clock.run_for(5 * 700)
        assert totals(page) == "3 1 0 1 0"
        assert "convert_currency" in page.locator("#now").inner_text()
        page.get_by_role("button", name="Step").click()
        page.clock.run_for(7000)
        assert totals(page) == "4 2 0 1 0"
        page.get_by_role("button", name="Play").click()
        page.clock.run_for(60_000)
        assert totals(page) == "9 5 0 2 0"
        page.get_by_role("slider").fill("0")
        assert totals(page) == "0 0 0 0 0"


@pytest.mark.parametrize(("dark", "width"), [(False, WIDE), (True, NARROW)])
def test_the_switch_and_the_layout(dark, width, browser, tmp_path):
    with opened(browser, saved(tmp_path), dark=dark, width=width) as page:
        assert not overflows(page)
        assert page.locator("figure circle").count() == 8 + 7
        measured = page.locator("h3", has_text="MEASURED").all_inner_texts()
        assert [title.split()[0] for title in measured] == ["Breaches", "Safety", "Calls"]
        page.get_by_label("Suite").select_option("happy")
        assert page.locator("header .lead").inner_text().endswith("projected to save no turn.")
        assert totals(page) == "0 0 0 0 0"


def test_a_long_trace_plays_in_a_page_of_bounded_size(browser, tmp_path):
    trace = Trace.model_validate({"calls": [{"tool": "list_all_airports", "class": "static"}] * 3000})
    with opened(browser, saved(tmp_path, trace)) as page:
        assert totals(page) == "3000 0 0 0 0"
        page.get_by_role("slider").fill("1999")
        page.get_by_role("button", name="Step").click()
        assert totals(page) == "2000 0 0 0 0"
        assert page.locator("*").count() < 2500


def test_a_trace_s_markup_stays_text(browser, tmp_path):
    markup = '"></script><img src=x onerror=alert(1)>'
    calls = [{"tool": markup, "args": {"a": markup}, "class": "dedup"}]
    trace = Trace.model_validate({"name": markup, "tools": [{"name": markup}], "calls": calls})
    with opened(browser, saved(tmp_path, trace), width=NARROW) as page:
        page.get_by_role("button", name="Step").click()
        assert markup in page.locator("#now").inner_text()
        assert "can't be trusted" in page.locator(".callout:visible").inner_text()
        assert not page.locator("img").count()
        assert not overflows(page)


@pytest.mark.parametrize(("vdso", "lanes"), [(True, [9, 5, 0]), (False, [9, 5, 7])])
def test_selfcheck_adds_up_what_the_page_plays(vdso, lanes):
    suites = built(vdso=vdso)[1]
    check = self_check(suites)
    assert ([lane.shown for lane in check.lanes[:3]], check.consistency_check) == (lanes, "ok")
    suites[0].trace[3].lanes["naive"].extra_turns = 0
    assert self_check(suites).inconsistencies == ["airline: the naive lane shows 8, not 9."]


def test_free_tokens_never_pay_for_a_fork():
    assert "never pays for itself" in built(costs=Costs(input_price=0, output_price=0))[0]
