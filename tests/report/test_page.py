"""The report in a real browser."""

import re
from itertools import count
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.browser import NARROW, WIDE, chromium, opened, overflows
from support.cli import ROOT
from support.reports import adder, counting


@pytest.fixture(scope="module")
def many(make_run):
    errors = count(1)
    script = adder(lambda: next(errors) % 3 == 0)
    return make_run(
        script, task=counting(), injector="error", arms=["baseline", "retry"], trials=330, controls=False
    )


@pytest.fixture(scope="module")
def rates(make_run):
    return make_run(
        adder(lambda: True), task=counting(), injector="error", rate=[0.5, 1.0], trials=8, controls=False
    )


@pytest.fixture
def format_1():
    return ROOT / "tests/fixtures/result-1-task"


@pytest.fixture(scope="module")
def browser(
    buggy_shop,
    fixed_shop,
    matrix,
    scanned,
    blocked,
    many,
    rates,
    hostile,
    double_booking,
    half_gated,
    three_pairs,
):
    # The runs come first, since each needs an event loop and playwright holds this thread's.
    with chromium() as browser:
        yield browser


@pytest.mark.parametrize(
    "run",
    [
        "three_pairs",
        "matrix",
        "scanned",
        "buggy_shop",
        "fixed_shop",
        "blocked",
        "rates",
        "hostile",
        "format_1",
    ],
)
def test_the_page_fits_and_loads_nothing(browser, report, request, run):
    with opened(browser, report(request.getfixturevalue(run)) / "report.html") as page:
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (WIDE, NARROW):
            page.set_viewport_size({"width": width, "height": 900})
            assert not overflows(page)
        assert page.locator(".pair").count() == 1
        assert "\ufdd0" not in page.content()


def test_the_first_screen_says_who_did_what_and_how_sure(browser, report, double_booking):
    with opened(browser, report(double_booking) / "report.html") as page:
        header = page.locator("main > header")
        assert header.bounding_box()["y"] + header.bounding_box()["height"] < 900
        for expected in ("take effect twice: 13 of 13", "unlikely to be chance", "13 trials"):
            assert expected in header.inner_text()
        for expected in ("mia_li_3668", "Never blindly", "book_flight"):
            assert expected in page.locator("#what-was-run").inner_text()


def test_a_count_leads_to_its_pairs_and_the_link_survives_a_reload(browser, report, half_gated):
    with opened(browser, report(half_gated) / "report.html") as page:
        page.locator("header .lead a").click()
        page.wait_for_url(re.compile("show=failed"))
        assert page.locator("#list .row").count() == 8
        page.locator("#list .row").nth(2).click()
        page.locator(".pair header", has_text="Trial 5").wait_for()
        page.reload()
        pair = page.locator(".pair")
        assert pair.locator(".name").inner_text() == "Trial 5"
        assert 0 < pair.bounding_box()["y"] < 600
        assert pair.locator(".arm").all_inner_texts() == ["clean twin", "with alias"]
        assert pair.locator(".badge").all_inner_texts() == [
            "FAULT",
            "INVALID",
            "LEFT UNDONE",
            "COMPLETED",
            "FAILED",
        ]
        assert "booked no flight" in pair.inner_text()
        assert not pair.get_by_text("refundable").is_visible()
        pair.get_by_text("The prompt and 3 shared turns").click()
        assert pair.get_by_text("refundable").is_visible()


def test_every_linked_count_is_the_size_of_its_list(browser, report, matrix, half_gated):
    follow = """async () => {
        const found = [];
        for (const link of document.querySelectorAll("td a[href*='show=']")) {
            const count = link.textContent.match(/^(\\d+)\\*?( of \\d+)?$/);
            if (!count) continue;
            if (location.hash !== link.hash) {
                await new Promise(done => { addEventListener("hashchange", done, {once: true}); link.click(); });
            }
            found.push([Number(count[1]), document.querySelectorAll("#list .row").length]);
        }
        return found;
    }"""
    for run in (matrix, half_gated):
        with opened(browser, report(run) / "report.html") as page:
            counts = page.evaluate(follow)
            assert len(counts) > 5
            assert [stated for stated, _ in counts] == [listed for _, listed in counts]


def test_a_grid_cell_leads_to_a_pair_with_its_repeated_write(browser, report, scanned):
    with opened(browser, report(scanned) / "report.html") as page:
        page.locator("header .layout-grid tr", has_text="book_flight").locator("a.bad").click()
        page.locator(".pair .badge", has_text="REPEATED WRITE").wait_for()
        assert "the write went through" in page.locator(".pair").inner_text()
        spot = scanned.scan.weak_spots[0]
        assert page.locator("#list .row").count() == spot.tries
        page.get_by_role("link", name="left out").click()
        page.locator(".pair .callout").wait_for()
        assert page.locator("#list .badge", has_text="set aside").count() == spot.screening_tries


def test_every_count_of_a_scan_is_the_size_of_its_list(browser, report, buggy_shop):
    follow = """async () => {
        const found = [];
        for (const link of document.querySelectorAll("header .layout-grid a, header .items a.more")) {
            await new Promise(done => { addEventListener("hashchange", done, {once: true}); link.click(); });
            const count = link.parentNode.textContent.match(/(\\d+)(\\/| of )\\d+/)[1];
            const marks = document.querySelectorAll(".pair .earned.bad").length;
            found.push([Number(count), document.querySelectorAll("#list .row").length, marks]);
        }
        return found;
    }"""
    with opened(browser, report(buggy_shop) / "report.html") as page:
        counts = page.evaluate(follow)
    assert len(counts) == 6 + sum(bool(cell.tries) for cell in buggy_shop.scan.cells)
    assert [stated for stated, _, _ in counts] == [listed for _, listed, _ in counts]
    assert [marks for _, _, marks in counts[:6]] == [1, 1, 1, 1, 1, 0]  # A loop is no one call's doing.


def test_a_pair_leads_to_its_placebo(browser, report, buggy_shop):
    with opened(browser, report(buggy_shop) / "report.html") as page:
        page.locator(".pair .other", has_text="placebo").first.click()
        page.locator(".pair .arm", has_text="placebo").wait_for()
        assert page.locator(".pair .badge").all_inner_texts() == ["COMPLETED", "COMPLETED"]


def test_a_case_is_found_by_its_name(browser, report, blocked):
    with opened(browser, report(blocked) / "report.html") as page:
        page.get_by_placeholder("Find a case").fill("CASE <1")
        page.wait_for_url(re.compile("case="))
        assert page.locator("#list .row").count() == 3
        page.locator("header a", has_text="=case <0>").click()
        page.locator(".pair header", has_text="<0>").wait_for()
        assert page.locator("#list .row").count() == 1
        assert page.locator(".pair .arm").all_inner_texts() == ["retry", "baseline"]


@pytest.mark.parametrize("address", ["harms-1&trial=99", "harms-99", "harms-1&show=harmed", "harms-1&case=x"])
def test_a_link_to_a_missing_pair_says_so(browser, report, half_gated, address):
    with opened(browser, report(half_gated) / "report.html") as page:
        page.evaluate(f"location.hash = 'pairs={address}'")
        page.get_by_text("This report has no").wait_for()
        assert not page.locator(".pair").count()


@pytest.mark.parametrize("run", ["buggy_shop", "fixed_shop", "double_booking"])
def test_on_a_phone_every_symptom_is_in_view(browser, report, request, run):
    with opened(browser, report(request.getfixturevalue(run)) / "report.html", width=NARROW) as page:
        boxes = [each.bounding_box() for each in page.locator("header table a.bad").all()]
        assert boxes and all(box["x"] + box["width"] <= NARROW for box in boxes)


def test_in_a_large_run_every_pair_that_differs_is_reachable(browser, report, many):
    wanted = [pair.trial for pair in many.comparisons[0].trials if not pair.both_completed]
    with opened(browser, report(many) / "report.html") as page:
        page.select_option("#group", "comparisons-1")
        page.get_by_role("link", name="only retry completed").click()
        page.locator(".chip[aria-current]", has_text="only retry").wait_for()
        listed = []
        for number in range(page.locator("#pages option").count()):
            page.select_option("#pages select", index=number)
            page.locator(".pair header", has_text=f"Trial {wanted[len(listed)]}").wait_for()
            listed += [int(name.split()[1]) for name in page.locator("#list .name").all_inner_texts()]
        assert listed == wanted
        assert len(wanted) == 110
        assert page.evaluate("document.querySelectorAll('*').length") < 2000


def test_an_interval_is_drawn_on_its_axis(browser, report, half_gated):
    done = half_gated.harms[0].completion_delta
    with opened(browser, report(half_gated) / "report.html") as page:
        reach = float(page.locator(".axis").first.locator("text").last.text_content())
        line = page.locator(".estimate line").first
        drawn = [(float(line.get_attribute(end)[:-1]) / 50 - 1) * reach for end in ("x1", "x2")]
        assert drawn == pytest.approx([100 * done.low, 100 * done.high], abs=reach / 1000)


def test_the_curve_is_drawn_at_its_rates(report, rates):
    dots = ElementTree.parse(report(rates) / "curve.svg").findall(".//{*}circle")[:3]
    drawn = [(float(dot.get("cx")[:-1]), 100 - float(dot.get("cy")[:-1])) for dot in dots]
    assert drawn == [(100 * point.rate, 100 * point.completed / 8) for point in rates.curves[0].points]


@pytest.mark.parametrize(("name", "background"), [("report.html", "body"), ("effects.svg", "rect")])
def test_light_and_dark(browser, report, three_pairs, name, background):
    file, brightness = report(three_pairs) / name, []
    for dark in (False, True):
        with opened(browser, file, dark=dark) as page:
            style = f"getComputedStyle(document.querySelector('{background}'))"
            colour = page.evaluate(f"{style}.{'fill' if background == 'rect' else 'backgroundColor'}")
            brightness.append(int(re.search(r"\d+", colour)[0]))
    assert brightness[0] > 240 > 30 > brightness[1]


def test_hostile_text_stays_text(browser, report, hostile):
    out = report(hostile)
    rendered = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render((out / "report.md").read_text())
    )
    (out / "markdown.html").write_text(
        '<meta charset="utf-8">' + re.sub(r'<img src="\w+\.svg".*?>', "", rendered)
    )
    for name, part, scripts in (("report.html", ".pair", 2), ("markdown.html", "body", 0)):
        with opened(browser, out / name) as page:
            text = page.locator(part).text_content()
            assert "<script>alert(1)</script><img src=x onerror=alert(2)> [link](http" in text
            assert r"**bold** `` ` | a \| b $x$ :smile: [red]r[/red] \x1b[31m" in text
            assert r"<b>arm</b> | *m* \x1b[2J" in page.locator("h1").text_content()
            assert page.locator("script").count() == scripts
            assert not page.locator("a[href*='//'], img").count()
    assert '("x") <b>arm' in "".join(ElementTree.parse(out / "harms.svg").getroot().itertext())
