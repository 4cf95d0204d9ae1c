"""The pages of an episode that was recorded on an H100, in a real browser."""

import shutil
from pathlib import Path

import pytest

from kettle.record.log import read_episode
from kettle.record.units import format_ratio, format_us
from tests.report.conftest import texts

LOG = Path(__file__).parent / "recorded" / "h100.jsonl"


@pytest.fixture
def episode(folder):
    folder.log("h100").parent.mkdir(parents=True)
    return read_episode(Path(shutil.copy(LOG, folder.log("h100"))))


@pytest.mark.parametrize("width", [1200, 360])
def test_the_trace_shows_every_profile(show, episode, width):
    page = show("h100", viewport={"width": width, "height": 800})
    assert format_ratio(episode.submission.speedup) in page.inner_text("#outcome h2")
    profiles = [each.verdict.profile for each in episode.attempts if each.verdict.profile]
    assert any(profile.kernels for profile in profiles)
    for profile, view in zip(profiles, page.locator(".profile").all(), strict=True):
        names = texts(view, ".launch")
        assert len(names) == len(profile.launches)
        assert len(set(names)) == len({launch.name for launch in profile.launches})
        assert not any("at::native" in name for name in names)
        assert all(format_us(each.duration_us) in view.inner_text() for each in profile.launches)
        assert view.locator(".counters").count() == min(len(profile.kernels), 4)
        assert view.locator(".hint:has-text('Could save')").count() == len(profile.hints)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_index_plots_its_stalls_and_its_roofline(show, episode):
    page = show()
    assert page.locator("figure:has(h3:text('Warp stalls')) .stack span").count() > 0
    assert page.locator("figure:has(h3:text('Roofline')) .point").count() == 1
