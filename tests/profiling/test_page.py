"""The page in the system's Chromium, with no network."""

import pytest

import edgekit
from tests.profiling.benches import OrinNano


@pytest.fixture
def show(browser, tmp_path):
    """Fails the test if the page logs anything, opens a dialogue, or asks for anything but itself."""
    context, surprises, path = browser.new_context(offline=True), [], tmp_path / "report.html"

    def open_page(report, width=1200):
        report.save_html(path)
        page = context.new_page()
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, surprises.append)
        page.on("dialog", lambda dialog: (surprises.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert surprises == []


@pytest.mark.parametrize("width", [1200, 360])
def test_every_part_is_drawn_and_names_stay_text(width, show, report):
    page = show(report, width)
    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("script, img").count() == 0
    names = page.locator(".every-layer th[scope]").all_inner_texts()
    assert names == ["<script>alert(1)</script>", "=1+1"] * 2
    assert page.title() == "Profile of <img src=x onerror=alert(1)>, @fast"
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    for title in ("Latency distribution", "Timeline", "Power", "Temperature"):
        boxes = (
            page.get_by_role("img", name=title)
            .locator("path")
            .evaluate_all(
                "all => all.map(p => p.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
            )
        )
        assert boxes
        assert all(
            -0.1 <= left < right <= 100.1 and 0 <= top <= bottom <= 100 for left, top, right, bottom in boxes
        )
    longer, shorter = (bar.bounding_box()["width"] for bar in page.locator(".layers .bar").all()[:2])
    assert longer / shorter == pytest.approx(2, rel=0.02)
    assert "OVER BUDGET" in page.locator(".figures").inner_text()


def test_without_a_sensor(show, load, root):
    page = show(edgekit.profile(load.engine(10), seconds=0.1, host_root=root))
    assert "no INA3221" in page.locator(".absent").inner_text()
    assert page.get_by_role("row", name="Energy per call").inner_text().endswith("not measured")


@pytest.mark.parametrize("calls", [0, 1])
def test_a_metered_block_with_a_gap_in_its_power(calls, show, time, root):
    time.board = OrinNano(root, lambda _: 10, outage=(1, 3))
    with edgekit.meter(host_root=root) as meter:
        for _ in range(calls):
            with meter.call():
                time.sleep(0.01)
        time.sleep(4)
    page = show(meter.report)
    assert page.get_by_role("img", name="Power").locator("path").get_attribute("d").count("M") == 2
