"""The pages, in a real browser where there is one."""

import html
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.record.errors import StatusError
from kettle.record.escaping import showable
from kettle.record.events import Agent, ModelReply, ToolCall
from kettle.record.folder import RunFolder
from kettle.record.units import format_s
from kettle.report.highlight import highlight
from kettle.report.pages import write_report, write_trace
from kettle.score.run import read_run
from tests.report.conftest import FORMAT_1, MARKUP
from tests.support.episodes import TASK, ListProvider, play, record, turn


def test_the_trace_shows_the_whole_episode(show, example):
    page = show(example)
    expected = {
        ".top": ["row_sum", "chat/example", "Example GPU"],
        "#outcome": ["Correct, 41.00×"],
        "#facts": [
            "3 of 10",
            "4 of 20",
            "7,650",
            "2,700 cached",
            "$0.0375",
            "56.0 s",
            "cuda",
            "fp32",
        ],
        "#verdict": ["4.20 ms", "172.2 ms", "40.20× to 41.90×", "5 of 5", "3.1e-06", "2.0 MiB"],
        "#reference": ["x.sum(dim=1)"],
        "#turn-1": [
            "Model 6.5 s · tools 3.0 s",
            "150 reasoning",
            "Each row",
            "HTTP 429",
            "Rejected",
        ],
        "#turn-2 .removed": ["i < n;"],
        "#turn-2 .added": ["i < width;"],
        "#turn-2 .profile": ["own row_sum", "3.70 ms", "128×1×1"],
        "#turn-3": ["The same candidate", "submit_kernel PASSED"],
        "#kernel": ["__global__ void row_sum"],
    }
    for selector, parts in expected.items():
        text = page.inner_text(selector)
        assert [part for part in parts if part not in text] == [], selector
    assert "i < n;" in page.text_content("#turn-1 .marked")
    assert {"import", "for"} <= set(page.locator("#kernel .k").all_inner_texts())


def test_text_stays_text(show, folder):
    odd = f"{MARKUP}\ud800\x00\u202e"
    provider = ListProvider(
        ModelReply(text=odd, reasoning=odd, calls=[ToolCall(id=odd, name=odd, arguments=odd)]),
        turn(f"compile_kernel built {odd}"),
        turn(f"submit_kernel correct\n{odd}"),
    )
    provider.agent = Agent(model=MARKUP)
    task = TASK.model_copy(update={"problem": odd, "source": odd, "device": odd, "inputs": [odd]})
    trace, index = show(play(folder.root, provider, task=task).name), show()
    assert (trace.locator("script").count(), index.locator("script").count()) == (0, 2)
    for page in (trace, index):
        assert page.locator("img, #made").count() == 0
        assert MARKUP in page.inner_text("main")
    assert f"{MARKUP}\\ud800\\x00\\u202e" in trace.inner_text("#kernel")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_fit_a_phone_in_both_schemes(show, example, folder, scheme):
    wide = play(
        folder.root, ListProvider(turn("submit_kernel correct " + "w" * 900, text="w" * 900))
    )
    for name in (example, wide.name, None):
        page = show(name, viewport={"width": 360, "height": 700}, color_scheme=scheme)
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (int(red) < 64) == (scheme == "dark")


def test_the_index_leads_to_each_trace(show, example):
    page = show()
    page.click("#list a:text('row_sum')")
    assert page.inner_text("#outcome h2").startswith("Correct")


def test_a_trace_leads_back_only_where_there_is_an_index(folder, example):
    write_trace(folder, example)
    assert "index.html" not in folder.page(example).read_text()
    write_report(folder)
    write_trace(folder, example)
    assert "../index.html" in folder.page(example).read_text()


def test_only_changed_pages_are_written_again(folder, monkeypatch):
    logs = [record(folder.root, "m", name, "correct 2", name=name) for name in "abcd"]
    read_run(folder)
    write_report(folder)
    for name in "abcd":
        folder.page(name).write_text("old")
    record(folder.root, "m", "a", "incorrect", name="a")
    folder.page("b").unlink()
    logs[2].unlink()
    write_report(folder)
    assert "Incorrect" in folder.page("a").read_text()
    assert "Correct" in folder.page("b").read_text()
    assert not folder.page("c").exists()
    assert folder.page("d").read_text() == "old"
    monkeypatch.setattr("kettle.report.pages.edition", lambda: "another")
    write_report(folder)
    assert "Correct" in folder.page("d").read_text()


def test_many_episodes_go_through_worker_processes(folder):
    for number in range(70):
        record(folder.root, "m", f"p{number}", f"correct {number + 1}", name=str(number))
    command = [sys.executable, "-m", "kettle", "report", folder.root]
    folder.page("50").mkdir(parents=True)
    blocked = subprocess.run(command, capture_output=True, text=True)
    assert blocked.returncode == 3
    assert blocked.stderr.endswith("50.html cannot be written (Is a directory).\n")
    folder.page("50").rmdir()
    subprocess.run(command, check=True)
    assert all(f"Correct, {n + 1}.00×" in folder.page(str(n)).read_text() for n in range(70))


def test_an_unsubmitted_replay_says_what_it_is(show, folder):
    provider = ListProvider(turn("profile_kernel correct 3"))
    provider.agent = Agent(model="replay/x", replay=True)
    page = show(play(folder.root, provider, turns=1).name)
    assert page.inner_text("#outcome h2") == "Out of turns"
    assert "not a submission" in page.inner_text("#best")
    assert page.locator("#kernel, #verdict").count() == 0
    assert page.inner_text(".top .tag") == "Replay"
    assert page.inner_text("#facts").count("none in a replay") == 2


def test_a_log_cut_after_any_event_has_a_page(folder):
    lines = (FORMAT_1 / "events.jsonl").read_text().splitlines(keepends=True)
    for count in range(1, len(lines)):
        folder.log(str(count)).parent.mkdir(parents=True)
        folder.log(str(count)).write_text("".join(lines[:count]))
    assert write_report(folder).episodes == len(lines) - 1
    assert "No result" in folder.page("3").read_text()
    assert all(
        "not scored against" in folder.page(str(n)).read_text() for n in range(1, len(lines))
    )


def test_a_damaged_log_costs_only_its_own_page(folder, example):
    folder.claim("broken", "m").write_text("rubbish\n")
    report = write_report(folder)
    assert (report.episodes, len(report.unreadable)) == (1, 1)
    assert "broken--m--1 is left out" in report.index.read_text()
    assert str(folder.root) not in report.index.read_text()


def test_a_folder_with_no_episodes_is_wrong_usage(folder):
    with pytest.raises(StatusError, match="holds no episodes"):
        write_report(folder)


@given(
    st.lists(st.text() | st.sampled_from(['"""', "#include <a>", "\n", "\r\n", "/*", "'", "\\"]))
)
def test_highlighting_keeps_every_character(parts):
    source = "".join(parts)
    lines = [re.sub(r"<span class=\w>([^<>]*)</span>", r"\1", line) for line in highlight(source)]
    assert not set("<>") & set("".join(lines))
    assert html.unescape("\n".join(lines)) == showable(source).removesuffix("\n")


def test_cpp_in_a_string_is_coloured_as_cpp():
    lines = highlight('def f(): # a\nx = """#include <a>\n/* b\nif */ float c; // d\n"""')
    pieces = re.findall(r"<span class=(\w)>(.*?)</span>", "".join(lines))
    assert " | ".join(map(" ".join, pieces)) == (
        'k def | f f | c # a | s """ | k #include | c /* b | c if */ | t float | c // d | s """'
    )


def test_long_times_are_given_in_minutes_and_hours():
    assert [format_s(s) for s in (0.04, 59.96, 3599.9)] == ["0.0 s", "1 min 0 s", "1 h 0 min"]


def test_a_comparison_never_replaces_a_runs_own_report(tmp_path):
    runs = [RunFolder(tmp_path / name) for name in "ab"]
    for run in runs:
        record(run.root, "m", "p", "correct 2")
    with pytest.raises(StatusError, match="is a run, whose own report"):
        write_report(*runs, out=runs[1])
    done = subprocess.run(
        [sys.executable, "-m", "kettle", "report", "a", "b"], cwd=tmp_path, capture_output=True
    )
    assert done.stdout == b"comparison/report/index.html\n"
    pages = (tmp_path / "comparison/report/episodes").iterdir()
    assert sorted(page.name for page in pages) == ["1-p--m--1.html", "2-p--m--1.html"]
