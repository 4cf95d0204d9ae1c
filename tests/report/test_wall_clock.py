"""The parts of an episode's wall clock."""

import pytest

from kettle.record.log import read_episode
from kettle.record.verdict import Seconds
from kettle.report.pages import render_trace
from kettle.report.wall_clock import wall_clock_parts
from tests.report.test_gpu_episode import LOG


def test_the_parts_add_up_to_the_wall_clock_with_and_without_phases():
    episode = read_episode(LOG)
    assert sum(wall_clock_parts(episode).values()) == pytest.approx(episode.wall_s)
    results = episode.turns[-1].results
    event = results[-1]
    phases = {"timing": event.seconds / 2, "waiting": event.seconds / 4}
    seconds = Seconds(total=sum(phases.values()), phases=phases)
    verdict = event.result.verdict.model_copy(update={"seconds": seconds})
    result = event.result.model_copy(update={"verdict": verdict})
    results[-1] = event.model_copy(update={"result": result})
    parts = wall_clock_parts(episode)
    assert parts["Waiting for the device"] == phases["waiting"]
    assert sum(parts.values()) == pytest.approx(episode.wall_s)
    assert "Waiting for the device" in render_trace(episode)
