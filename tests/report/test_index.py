"""The index, in a real browser."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.record.events import BEST_KNOWN, Tokens
from kettle.record.plan import SweepPlan, write_plan
from kettle.record.rows import EpisodeRow
from kettle.report.boards import arrange
from tests.report.conftest import MARKUP, column, texts
from tests.support.episodes import planned, record


@pytest.fixture
def run(folder):
    """`strong` is right on all 30 problems, with speedups 1 to 30. `weak` on every third."""
    for n in range(1, 31):
        facts = {"level": n % 2 + 1, "tokens": Tokens(output=n)}
        record(folder.root, "strong", f"p{n}", f"correct {n}", cost_usd=0.5, **facts)
        weak = "incorrect" if n % 3 else "correct 0.7"
        record(folder.root, "weak", f"p{n}", weak, cost_usd=0.01, **facts)
    record(folder.root, "weak", "p1", ending="provider_fault", level=2)


def test_the_board_ranks_plots_and_counts(show, run):
    page = show()
    first, second = texts(page, ".leaderboard:visible tbody tr")
    assert first.startswith("1 strong 30 problems, 30 judged 96.7% 90.0–100.0")
    assert second.startswith("2 weak 30 problems, 30 of 31 judged 0.0% 33.3%")
    assert texts(page, ".failures:visible tbody tr") == [
        "strong 0 none",
        "weak 20 1 provider fault",
    ]
    assert page.locator("figure:visible .series").count() == 6
    points = page.locator("figure:visible .point title").all_text_contents()
    geomean = math.factorial(30) ** (1 / 30)
    for text in ("fast_2 is 93.3%", f"{geomean:.2f}× by turn 1", f"{geomean:.2f}× for $0.50"):
        assert f"strong: {text}" in points
    page.click("button:text('Level 1')")
    assert "15 problems, 15 judged 100.0%" in texts(page, ".leaderboard:visible tbody tr")[0]
    assert texts(page, ".pager span") == ["1–15 of 15", "1–25 of 30"]


def test_the_index_carries_the_notes(show, folder):
    record(folder.root, "m", "a", "correct 2")
    record(folder.root, "n", "a", "correct 2", judge={"backward": True})
    folder.plan.write_text("[")
    plan, terms = texts(show(), ".note:visible")
    assert "sweep.json cannot be read" in plan and "different terms" in terms


def test_the_list_sorts_filters_and_keeps_its_place_by_keyboard(show, run):
    page = show()
    assert page.locator("#list tbody tr").count() == 25
    page.press("#sort-Speedup", "Enter")
    assert column(page, 4)[:3] == ["30.00×", "29.00×", "28.00×"]
    page.keyboard.press("Enter")
    assert column(page, 4)[0] == "0.70×"
    page.click("#list button:text('Next')")
    assert column(page, 4)[14:16] == ["30.00×", "–"]
    page.select_option("[name=outcome]", "Incorrect")
    page.fill("[name=text]", "Level 1 weak")
    found = [f"p{n} level {n % 2 + 1}" for n in range(2, 31, 2) if n % 3]
    assert sorted(column(page, 1)) == sorted(found)
    page.press("#list a >> nth=0", "Enter")
    page.click("#back")
    page.wait_for_selector("#list a")
    assert sorted(column(page, 1)) == sorted(found)
    page.fill("[name=text]", "no such thing")
    assert page.inner_text("#list-pager span") == "Nothing matches"


def test_the_best_known_kernel_is_the_bar(show, folder):
    record(folder.root, BEST_KNOWN, "scan", "correct 20", us=100, tool_set="all")
    for code, time_us in (("correct 10", 200), ("correct 2.5", 800), ("timeout", 1)):
        record(folder.root, "replay/x", "scan", code, us=time_us)
    page = show()
    bar, model = texts(page, ".leaderboard tbody tr")
    assert bar.startswith("Best known kernels Replay 1 problem The bar, not ranked 20.00×")
    assert model.startswith("1 replay/x Replay")
    assert texts(page, "[data-figure=over_best_known]") == ["1.00×", "4.00× on 1 problem"]
    page.press("#grid button:has-text('2/3')", "Enter")
    assert "5.00× the reference's speed, 4.00× the best known" in page.inner_text("#detail p")
    assert texts(page, "#detail tbody td:last-child") == ["2.00×", "8.00×", "–"]
    page.click("text=Sample 3")
    assert page.inner_text("#outcome h2") == "Timeout"


def test_settings_have_boards_of_their_own(show, folder):
    record(folder.root, "m", "a", "correct 2")
    record(folder.root, "m", "b", "correct 2")
    record(folder.root, "m", "a", "correct 8", precision="bf16")
    page = show()
    assert texts(page, "[data-setting]") == ["fp32", "bf16"]
    assert texts(page, "[data-figure=speedup]:visible span") == ["2.00×"]
    page.click("button:text('bf16')")
    assert texts(page, "[data-figure=speedup]:visible span") == column(page, 4) == ["8.00×"]


def test_a_sweep_that_has_not_begun_has_a_page(show, folder):
    write_plan(folder, SweepPlan(seed=987654321, settings={}, episodes=[planned("e", "m")]))
    page = show()
    assert (column(page, 3), page.locator("#list a").count()) == (["Not begun"], 0)
    assert "%" not in page.inner_text(".leaderboard")
    assert "987654321" not in page.content()


def test_names_stay_text_in_data_and_pictures(show, folder):
    odd = f"</svg><!--<script>{MARKUP}\u2028'&amp;"
    for variant in (odd, "__proto__"):
        facts = {"variant": variant, "device": odd, "cost_usd": 1}
        record(
            folder.root, odd, odd, "correct 2", name=f"javascript:'\"<&?#{len(variant)}", **facts
        )
    page = show()
    page.click("[data-variant][type]:has-text('script')")
    assert page.text_content("figure:visible .series > title") == odd
    page.click("#grid tbody button")
    for selector in (".leaderboard:visible", "#grid", "#list", "#detail"):
        assert MARKUP in page.inner_text(selector)
    assert page.locator("img, #made, main script").count() == 0
    page.click("#detail a")
    assert MARKUP in page.inner_text("h1")


def test_without_scripts_there_are_scores_and_links(show, example):
    page = show(java_script_enabled=False)
    assert "41.00×" in page.inner_text(".leaderboard")
    assert page.locator("a:visible").get_attribute("href") == "episodes/example%20%231.html"


FIGURES = st.floats(1e-6, 1e6)


@given(st.lists(st.tuples(st.sampled_from(["a", "b", BEST_KNOWN]), FIGURES, FIGURES), min_size=1))
def test_every_point_lies_in_its_frame(episodes):
    rows = []
    for index, (model, speedup, cost_usd) in enumerate(episodes):
        row = EpisodeRow("e", model, False, f"p{index % 3}", None, None, "all", "cpp", "fp32")
        row.judged, row.outcome, row.speedup, row.cost_usd = True, "correct", speedup, cost_usd
        row.turns, row.gains = 7 * index, [(7 * index, speedup)] * (speedup > 1)
        rows.append(row)
    for chart in arrange(rows)[0].boards[0].charts:
        left, right, top, bottom = chart.frame
        assert len(chart.lines) == len({row.model for row in rows})
        for line in chart.lines:
            for x, y in (map(float, point.split(",")) for point in line.path[1:].split()):
                assert left <= x <= right
                assert top <= y <= bottom
