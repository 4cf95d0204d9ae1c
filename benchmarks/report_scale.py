"""How the report's time and memory grow with the episodes.

python benchmarks/report_scale.py [--episodes 1000 10000] [--picture docs/report.png]

It needs Playwright, chromium on the PATH, and 3.5 GB in the temporary folder for 10,000 episodes.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import Browser, sync_playwright
from report_episodes import planned_episodes, write_episode, write_run

from kettle.record.folder import RunFolder

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def measure(label: str, *arguments: object) -> None:
    """Memory is the resident sets of the command and its workers, added up."""
    cpu_s, start_s, peak_bytes = children_cpu_s(), time.perf_counter(), 0
    command = [sys.executable, "-m", "kettle", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children()]
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    wall_s, cpu_s = time.perf_counter() - start_s, children_cpu_s() - cpu_s
    print(
        f"  {label:20}{wall_s:7.2f} s wall{cpu_s:8.2f} s CPU{peak_bytes / 1e6:6.0f} MB", flush=True
    )


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_page(browser: Browser, folder: RunFolder) -> None:
    page = browser.new_page(offline=True)
    for label, action in (
        ("open the index", lambda: page.goto(folder.index.as_uri())),
        ("sort the list", lambda: page.dispatch_event("#sort-Speedup", "click")),
    ):
        start_s = time.perf_counter()
        action()
        page.wait_for_selector("#list tbody a")
        page.evaluate(NEXT_FRAME)
        print(f"  {label:20}{time.perf_counter() - start_s:7.2f} s wall")
    page.close()


def megabytes(paths) -> str:
    return f"{sum(path.stat().st_size for path in paths) / 1e6:,.1f} MB"


def run_size(browser: Browser, root: Path, episodes: int) -> None:
    folder, plan = RunFolder(root), planned_episodes(episodes + 1)
    write_run(folder, plan, episodes)
    print(f"{episodes:,} episodes, {megabytes(folder.logs())} of logs")
    measure("first report", "report", root)
    write_episode(folder, plan[-1])
    measure("add one episode", "report", root)
    measure("score", "score", root, "--by", "level,variant")
    measure_page(browser, folder)
    traces = folder.index.parent.glob("episodes/*")
    print(f"  index {megabytes([folder.index])}, traces {megabytes(traces)}")


def take_picture(browser: Browser, root: Path, picture: Path) -> None:
    folder, plan = RunFolder(root / "Synthetic example"), planned_episodes(1680)
    write_run(folder, plan, len(plan))
    measure("report", "report", folder.root)
    page = browser.new_page(viewport={"width": 1240, "height": 1200})
    page.goto(folder.index.as_uri())
    box = page.locator(".charts:visible").last.bounding_box()
    page.set_viewport_size({"width": 1240, "height": round(box["y"] + box["height"]) + 38})
    page.screenshot(path=picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--picture", type=Path, help="Take the README's picture instead.")
    arguments = parser.parse_args()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        if arguments.picture:
            take_picture(browser, Path(scratch), arguments.picture)
            return
        for episodes in arguments.episodes:
            run_size(browser, Path(scratch) / str(episodes), episodes)


if __name__ == "__main__":
    main()
