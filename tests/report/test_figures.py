"""How figures, names and plots read, in a real browser."""

import pytest

from kettle.record.bench import ToolResult
from kettle.record.events import Tokens
from kettle.record.verdict import Launch
from kettle.report.launch_names import launch_names
from tests.profile.recordings import full_verdict
from tests.report.conftest import column, texts
from tests.support.episodes import ListProvider, play, record, turn

ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{}, "
    "std::array<char*, 3ul> >(int)"
)
APPLIED = (
    "CUDAFunctor_add<float>",
    "CUDAFunctor_add<double>",
    "exp_kernel_cuda(at::TensorIteratorBase&)",
)


class ProfilingBench:
    def __init__(self, **parts):
        verdict = full_verdict()
        profile = verdict.profile.model_copy(update=parts)
        self.verdict = verdict.model_copy(update={"profile": profile})

    def call(self, name, arguments):
        facts = {"code": arguments["kernel_code"], "submitted": name == "submit_kernel"}
        return ToolResult(tool=name, passed=True, text="", verdict=self.verdict, **facts)


def profiled(folder, **parts):
    turns = turn("profile_kernel x", "profile_kernel x", "no_such_tool"), turn("submit_kernel x")
    return play(folder.root, ListProvider(*turns), ProfilingBench(**parts)).name


@pytest.mark.parametrize("width", [1200, 360])
def test_launch_names_show_the_part_that_differs(show, folder, width):
    launches = [
        Launch(name=ELEMENTWISE.format(applied), own=False, start_us=start, duration_us=1)
        for start, applied in enumerate(APPLIED)
    ]
    page = show(profiled(folder, launches=launches), viewport={"width": width, "height": 700})
    assert texts(page, "#turn-2 .launch") == [
        "elementwise CUDAFunctor_add [float]",
        "elementwise CUDAFunctor_add [double]",
        "elementwise exp",
    ]
    assert page.evaluate(
        "[...document.querySelectorAll('.launch')].every(c => c.scrollWidth <= c.clientWidth)"
    )


def test_long_library_names_are_told_apart_past_their_cut():
    stem = "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize"
    names = launch_names([f"{stem}128x128x32_stage3", f"{stem}128x128x32_stage4", "scan"])
    assert [name.rpartition(" ")[2] for name in names.values()] == ["[stage3]", "[stage4]", "scan"]


def test_large_figures_take_a_larger_unit(show, folder):
    roof = full_verdict().profile.roofline
    work = roof.work.model_copy(update={"product_flops": 4_400 * 10**9, "moved_bytes": 3 << 40})
    name = profiled(folder, roofline=roof.model_copy(update={"work": work}))
    text = show(name).inner_text("#turn-2")
    assert [each for each in ("4.5 J", "900 mJ", "3.0 TiB and 4.4 TFLOP") if each not in text] == []
    log = record(folder.root, "big", "p", "correct 2", tokens=Tokens(input=12_345_678))
    lines = log.read_text().splitlines(keepends=True)
    times = ["2030-01-01T00:00:00Z"] * (len(lines) - 1) + ["2030-01-01T02:05:00Z"]
    log.write_text(
        "".join(
            f'{line.rstrip()[:-1]}, "at": "{at}"}}\n' for line, at in zip(lines, times, strict=True)
        )
    )
    page = show()
    assert (column(page, 7)[0], column(page, 9)[0]) == ("12.35M", "2 h 5 min")
    assert texts(page, ".leaderboard tr:has-text('big')")[0].endswith("12.35M 2 h 5 min")


def test_a_hint_says_that_its_time_is_the_saving(show, folder):
    hints = texts(show(profiled(folder)), "#turn-2 .hint")
    assert len(hints) == 3 and all(hint.startswith("Could save about ") for hint in hints)


def test_a_kernel_downloads_as_it_was_judged(show, folder):
    code = 'correct 2\n\t# µ "</a>" %41 &amp;\n'
    page = show(record(folder.root, "m", "p", code).parent.name)
    with page.expect_download() as started:
        page.click("#kernel a:text('Download')")
    assert started.value.suggested_filename == "p--m--1.py"
    assert started.value.path().read_bytes() == code.encode()


def test_a_run_has_plots_of_tool_use_stalls_and_the_roofline(show, folder):
    profiled(folder)
    record(folder.root, "test/list", "other", "incorrect")
    page, totals = show(), full_verdict().profile.totals

    def titles(figure):
        spans = page.locator(f"figure:visible:has(h3:text('{figure}')) .stack span")
        return [span.get_attribute("title") for span in spans.all()]

    assert titles("Tool use") == ["profile_kernel: 1.0", "rejected: 0.5", "submit_kernel: 1.0"]
    assert titles("Warp stalls") == sorted(f"{s.reason}: {s.pct:.0f}%" for s in totals.stalls)
    roofline = page.locator("figure:visible:has(h3:text('Roofline'))")
    # 2^26 operations in 2.95 ms.
    assert roofline.locator(".point title").all_text_contents() == ["test/list: ramp, 22.7 GFLOP/s"]
    point, roof = (roofline.locator(each).bounding_box() for each in (".point", ".rule"))
    assert roof["x"] < point["x"] < roof["x"] + roof["width"] and point["y"] > roof["y"]


def test_sampling_and_prompts_are_shown_and_never_pooled(show, folder):
    for temperature, speedup in ((0, 2), (0.7, 8)):
        record(folder.root, "m", "p", f"correct {speedup}", temperature=temperature, top_p=0.9)
    log = record(folder.root, "m", "p", "correct 50", temperature=0, top_p=0.9, prompt_name="terse")
    page = show()
    assert texts(page, "[data-setting]") == ["kettle's prompt", "prompt terse"]
    assert texts(page, "[data-figure=speedup]:visible span") == ["8.00×", "2.00×"]
    assert column(page, 2) == ["m (temperature 0.0)", "m (temperature 0.7)"]
    assert texts(page, ".sampling:visible")[0] == "temperature 0.7, top_p 0.9"
    trace = show(log.parent.name)
    assert trace.inner_text("#sampling") == "temperature 0.0, top_p 0.9, prompt terse"
