import http.client
import socket

import numpy as np
import pytest

from edgekit import StreamError
from edgekit.streaming import FusionLoop, PushSource, open_sink
from tests.support.cameras import PATIENCE_S, PlainFuser, until

MIDDLES = """[...document.querySelectorAll("canvas")].map(
    (canvas) => [...canvas.getContext("2d").getImageData(32, 24, 1, 1).data].slice(0, 3))"""
AWKWARD = "<img src=x onerror=alert(1)>"


@pytest.fixture
def cameras():
    sources = PushSource(label=AWKWARD), PushSource()

    def push(bgr, grey):
        sources[1].push(np.full((48, 64), grey, np.uint8))
        sources[0].push(np.full((48, 64, 3), bgr, np.uint16))

    with FusionLoop(
        *sources, fuser=PlainFuser(), gain=4, reconnect_s=np.inf, sinks=["preview:0"]
    ).start() as loop:
        yield loop, loop.sinks[0], push


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_follows_the_loop(browser, cameras, width):
    loop, preview, push = cameras
    page, errors = browser.new_page(viewport={"width": width, "height": 800}), []
    page.set_default_timeout(1e3 * PATIENCE_S)
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message))
    page.goto(preview.url)

    def shows(bgr, grey):
        push(4 * np.array(bgr), grey)
        page.wait_for_timeout(50)
        expected = [bgr[::-1], [grey] * 3, 4 * np.array(bgr[::-1])]
        return np.allclose(page.evaluate(MIDDLES), expected, atol=4)

    until(lambda: shows([10, 20, 50], 90))
    until(lambda: shows([50, 30, 10], 160))
    page.get_by_role("row", name="Time in fusion").wait_for()
    page.get_by_text(f"taking {AWKWARD} as 10-bit").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (page.locator("img").count(), errors) == (0, [])
    loop.close()
    page.get_by_text("Not connected").wait_for()
    page.close()


def test_the_report_has_the_loops_figures(browser, cameras, tmp_path):
    loop, _, push = cameras
    until(lambda: push(100, 100) or loop.figures().frames > 3)
    loop.close()
    loop.report().save_html(tmp_path / "a.html")
    page = browser.new_page()
    page.goto((tmp_path / "a.html").as_uri())
    assert page.get_by_role("row", name="Frames").first.inner_text().split() == [
        "Frames",
        str(loop.figures().frames),
    ]
    assert page.get_by_role("img", name="Age distribution").locator("path").count()
    assert "frames/s" in page.locator(".headline").inner_text()
    page.close()


@pytest.mark.parametrize(
    ("host", "path", "status"),
    [
        ("localhost:9", "/", 200),
        ("[::1]", "/frames.jpg", 204),
        ("example.org", "/", 403),
        ("localhost", "/a", 404),
    ],
)
def test_it_answers_only_on_loopback_and_by_that_name(cameras, host, path, status):
    _, preview, _ = cameras
    assert (preview.host, preview.is_private) == ("127.0.0.1", True)
    connection = http.client.HTTPConnection(preview.host, preview.port)
    connection.request("GET", path, headers={"Host": host})
    assert connection.getresponse().status == status
    connection.close()


def test_a_taken_port_is_explained_and_an_idle_viewer_is_let_go(cameras):
    loop, preview, _ = cameras
    with pytest.raises(StreamError, match="Address already in use; choose another"):
        FusionLoop(PushSource(), PushSource(), fuser=PlainFuser(), sinks=[f"preview:{preview.port}"]).run()
    with socket.create_connection((preview.host, preview.port)) as idle:
        until(lambda: preview._server._connections)
        loop.close()
        assert idle.recv(1) == b""


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("preview", "http://127.0.0.1:8080/"),
        ("preview:0.0.0.0:81", "http://0.0.0.0:81/"),
        ("preview:[::1]:81", "http://[::1]:81/"),
    ],
)
def test_naming_its_place(text, url):
    assert open_sink(text).url == url
