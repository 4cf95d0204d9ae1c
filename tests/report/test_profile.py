"""A profile's pictures and table."""

from kettle.record.bench import ToolResult
from kettle.report.pages import render_trace
from kettle.report.profile_table import render_profile
from kettle.report.roofline_plot import roofline_plot
from kettle.tools.replies import describe_verdict
from tests.profile.recordings import full_verdict
from tests.support.episodes import ListProvider, play, turn


class ProfilingBench:
    def call(self, name, arguments):
        verdict = full_verdict()
        return ToolResult(tool=name, passed=True, text=describe_verdict(verdict), verdict=verdict)


def page(folder):
    return render_trace(play(folder, ListProvider(turn("profile_kernel x")), ProfilingBench()))


def test_the_page_has_every_picture(tmp_path):
    html = page(tmp_path)
    for part in ('class="roof"', "Stall: long scoreboard", "4.5 J", "320.0 MiB", "line 12:"):
        assert part in html


def test_points_lie_in_the_frame_and_the_faster_one_higher():
    verdict = full_verdict()
    plot = roofline_plot(verdict.profile.roofline, verdict.timing)
    left, right, top, bottom = plot.frame
    (_, x, reference_y), (_, _, own_y) = plot.points
    assert left < x < plot.roof[1][0] < right
    assert top < plot.roof[1][1] < own_y < reference_y < bottom


def test_the_table_has_the_heaviest_launch_first():
    lines = render_profile(full_verdict()).splitlines()
    head = next(number for number, line in enumerate(lines) if "Share" in line)
    assert lines[head + 1].split()[:6] == ["1.50", "ms", "52%", "1", "own", "one_block_kernel"]
