"""`kettle report --serve`, on a server of the test's own."""

import http.client
import signal
import subprocess
import sys
import threading

import pytest

from kettle.record.errors import StatusError
from kettle.report.pages import write_report
from kettle.report.server import ReportServer
from tests.support.episodes import record


@pytest.fixture
def server(folder, example):
    write_report(folder)
    stop = threading.Event()
    with ReportServer(folder, "127.0.0.1", 0) as server:
        thread = threading.Thread(target=server.follow, args=(print, stop))
        thread.start()
        yield server
        stop.set()
        thread.join()


def status(server, path, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status


def test_it_serves_the_report_alone_and_to_local_names_alone(server, folder, example):
    (folder.root / "private.html").write_text("private")
    folder.page("link").symlink_to(folder.root / "private.html")
    for path in ("/", "/index.html?a=1", "/episodes/example%20%231.html"):
        assert status(server, path) == 200
    for path in (
        "/../private.html",
        "/episodes/..%2f..%2fprivate.html",
        "/episodes/link.html",
        "/episodes/",
        "/episodes/%00.html",
        "/episodes/example%20%231/events.jsonl",
    ):
        assert status(server, path) == 404, path
    for host in ("localhost:9", "LOCALHOST", "[::1]:9"):
        assert status(server, "/", Host=host) == 200
    for host in ("other.example", "localhost.example:80", "127.0.0.1.example", ""):
        assert status(server, "/", Host=host) == 403


def test_a_port_in_use_is_named(server, folder):
    with pytest.raises(StatusError, match=r"in use.*--port"):
        ReportServer(folder, *server.server_address)


def test_the_open_page_follows_the_run_and_keeps_its_place(browser, folder):
    for number in range(20):
        record(folder.root, "m", f"scan_{number}", "correct 2")
    command = [sys.executable, "-m", "kettle", "report", folder.root, "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, url = process.stdout.readline(), process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            page = browser.new_page(viewport={"width": 1000, "height": 500})
            page.goto(url)
            page.fill("[name=text]", "scan")
            page.evaluate("document.querySelector('#list').scrollIntoView()")
            record(folder.root, "new", "scan", "correct 3")
            record(folder.root, "new", "other", "correct 3")
            page.wait_for_selector("#list-pager :text('of 21')", state="attached", timeout=90_000)
            assert "new" in page.inner_text(".leaderboard")
            assert abs(page.locator("#list").bounding_box()["y"]) < 1
            page.keyboard.type("_1")
            assert page.input_value("[name=text]") == "scan_1"
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert "data-live='" not in folder.index.read_text()


def test_an_open_dialog_keeps_up_with_the_run(browser, server, folder):
    record(folder.root, "m", "scan", "correct 2")
    with browser.new_page() as page:
        page.set_default_timeout(90_000)
        page.goto(server.url)
        page.click("button:has-text('Test CPU')")
        page.click("#grid tbody button")
        page.focus("#detail a")
        record(folder.root, "m", "scan", "correct 8")
        page.wait_for_selector("#detail[open] a:text('Sample 2')")
        assert "2 of 2 correct, 4.00×" in page.inner_text("#detail p")
        assert page.evaluate("document.activeElement.textContent") == "Sample 1"


def test_an_unfinished_trace_keeps_up_with_its_episode(browser, server, folder):
    log = record(folder.root, "m", "scan", *(f"correct {n}" for n in range(1, 9)), name="live")
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:-3]))
    write_report(folder)
    with browser.new_page(viewport={"width": 1000, "height": 400}) as page:
        page.set_default_timeout(90_000)
        page.goto(server.url + "episodes/live.html")
        assert page.inner_text("#outcome h2") == "Unfinished"
        page.click("#turn-3 summary:has-text('Candidate 1 line')")
        page.evaluate("document.querySelector('#turn-3').scrollIntoView()")
        log.write_text("".join(lines))
        page.wait_for_selector("#outcome h2:text('Correct, 8.00×')")
        assert abs(page.locator("#turn-3").bounding_box()["y"]) < 1
        assert page.locator(".turn .numbered:visible").all_inner_texts() == ["correct 3\n"]
    assert "<script" not in folder.page("live").read_text()
