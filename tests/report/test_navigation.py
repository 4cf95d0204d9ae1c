"""Choosing, finding and coming back, in a real browser."""

import re

import pytest

from kettle.record.events import Cell
from kettle.record.folder import RunFolder
from kettle.record.plan import SweepPlan, write_plan
from kettle.report.pages import write_report
from tests.report.conftest import column, texts
from tests.support.episodes import planned, record


@pytest.fixture
def run(folder):
    """Level 3 has no production variant. Production is ten times as fast."""
    for level in (1, 2, 3):
        for name in (f"{level + 10}_masked_softmax", f"1_Conv2d_ReLU_{level}"):
            for variant, scale in (("small", 1), ("production", 10))[: 1 if level == 3 else 2]:
                facts = {"level": level, "variant": variant}
                record(folder.root, "big-1", name, f"correct {level * scale}", **facts)
                record(folder.root, "big-1-mini", name, "incorrect", **facts)


def pressed(page):
    return texts(page, "[aria-pressed=true]:visible")


def speedups(page):
    return texts(page, "[data-figure=speedup]:visible span")


def test_a_level_and_a_variant_are_chosen_together(show, run):
    page = show()
    page.click("button:text('Level 2')")
    page.click("button:text('Production')")
    for _ in range(2):
        assert (pressed(page), speedups(page)) == (["Level 2", "Production"], ["20.00×"])
        assert {name.partition(" ")[2] for name in column(page, 1)} == {"level 2, production"}
        page.reload()
    page.click("button:text('Level 3')")
    assert (speedups(page), page.is_visible("#list"), page.is_visible("#missing")) == (
        [],
        False,
        True,
    )
    page.click("button:text('All variants')")
    assert speedups(page) == ["3.00×"]


def test_a_link_of_the_first_release_still_opens_its_level(show, run):
    page = show()
    page.goto(page.url + "&scope=level:3")
    page.wait_for_selector("[aria-pressed=true]:text('Level 3')")
    assert "setting=1c24ba2d&" in page.url


def test_a_shared_link_keeps_its_setting_while_the_run_grows(show, folder):
    record(folder.root, "m", "a", "correct 2")
    link = show().url
    for problem in "abc":
        record(folder.root, "m", problem, "correct 8", precision="bf16")
    page = show()
    assert (pressed(page), page.url == link) == (["bf16"], False)
    page.goto("about:blank")
    page.goto(link)
    assert (pressed(page), speedups(page)) == (["fp32"], ["2.00×"])


def test_a_link_to_a_planned_setting_finds_it_once_it_has_begun(show, folder):
    write_plan(folder, SweepPlan(seed=1, settings={}, episodes=[planned("e", "m")]))
    link = show().url
    record(folder.root, "m", "ramp", "correct 2", name="e")
    for problem in "ab":
        record(folder.root, "m", problem, "correct 8", precision="bf16")
    page = show()
    page.goto("about:blank")
    page.goto(link)
    assert speedups(page) == ["2.00×"]


def test_a_link_to_a_setting_that_is_gone_shows_no_other(show, run):
    page = show()
    page.goto(re.sub(r"setting=\w+", "setting=0", page.url))
    page.wait_for_selector("#missing:visible")
    assert (speedups(page), page.is_visible("#grid")) == ([], False)
    page.click("#missing a")
    page.wait_for_selector(".leaderboard:visible")


@pytest.mark.slow
def test_filters_match_whole_words_and_fields(show, run):
    page = show()
    expected = {
        "correct": 10,
        "INCORRECT": 10,
        "level 1": 8,
        "level:1 production correct": 2,
        "level 11": 0,
        "softmax": 10,
        "masked_softmax level 3": 2,
        "max": 0,
        "conv": 10,
        "big-1": 20,
        "model:big-1": 10,
        "problem:11": 4,
        "outcome:softmax": 0,
        "(": 0,
    }
    found = {}
    for query in expected:
        page.fill("[name=text]", query)
        found[query] = page.locator("#list tbody tr").count()
    assert found == expected
    page.fill("[name=problem]", "level 1")
    assert page.locator("#grid tbody tr").count() == 4


@pytest.mark.slow
@pytest.mark.parametrize("new_tab", [False, True])
def test_a_trace_leads_back_to_the_view_and_the_place(show, run, new_tab):
    page = show(viewport={"width": 1000, "height": 400})
    page.click("button:text('Production')")
    page.fill("[name=text]", "correct")
    page.click("#sort-Speedup")
    link = page.locator("#list a").last
    link.scroll_into_view_if_needed()
    left = (page.url, column(page, 4), link.bounding_box()["y"], link.get_attribute("id"))
    assert page.evaluate("scrollY") > 1000
    if new_tab:
        with page.context.expect_page() as opened:
            link.click(button="middle")
        page.click("button:text('Small')")
        page = opened.value
    else:
        link.click()
    page.click("#back")
    link = page.locator("#list a").last
    y = pytest.approx(link.bounding_box()["y"], abs=1)
    assert (page.url, column(page, 4), y, page.evaluate("document.activeElement.id")) == left


def test_a_trace_that_was_opened_alone_leads_to_its_setting(show, folder):
    for problem in "ab":
        record(folder.root, "m", problem, "correct 2")
    record(folder.root, "m", "a", "correct 8", precision="bf16", name="one #1")
    page = show("one #1")
    page.click("#back")
    page.wait_for_selector("#list a")
    assert pressed(page) == ["bf16"]


def test_samples_have_their_numbers_and_their_dialog_comes_back(show, folder):
    for sample in (1, 2, 10):
        cell = Cell(label="m", sample=sample)
        record(folder.root, "m", "p", f"correct {sample}", cell=cell, name=f"e-{sample}")
    page = show()
    assert column(page, 5) == ["1", "2", "10"]
    page.click("#grid tbody button")
    assert texts(page, "#detail a") == ["Sample 1", "Sample 2", "Sample 10"]
    page.click("#detail a:text('Sample 10')")
    assert "sample 10," in page.inner_text(".top") and "10.00×" in page.inner_text("#outcome")
    page.click("#back")
    page.wait_for_selector("#detail[open]")
    page.keyboard.press("Escape")
    page.wait_for_selector("#grid button:focus")
    assert "cell=" not in page.url


def test_several_runs_stand_side_by_side_with_their_changes(show, folder, tmp_path_factory):
    runs = [RunFolder(tmp_path_factory.mktemp("runs") / name) for name in ("old", "new")]
    for each, scales in zip(runs, ((1, 1), (2, 8)), strict=True):
        for problem, scale in zip("ab", scales, strict=True):
            record(each.root, "m", problem, f"correct {2 * scale}")
        write_report(each)
    page = show(runs=runs)
    assert texts(page, "[data-change=speedup]") == ["4.00× 2.00× to 8.00× 2.00× → 8.00×"]
    assert column(page, 2) == ["new: m", "old: m"] * 2
    assert speedups(page) == ["8.00×", "2.00×"]
    page.click("#list a >> nth=0")
    assert "4.00×" in page.inner_text("#outcome")
    page.click("#back")
    assert page.inner_text("h1") == "old vs new"
