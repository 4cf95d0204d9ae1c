"""Divides an episode's wall clock among the things that it was spent on."""

from collections import defaultdict

from kettle.record.episode import Episode

_MODEL = "The model's replies"
_TOOLS = "Waiting for a judge, and the tools' other work"
_BETWEEN = "Between calls: rate limits, failed calls and the log"
_PHASES = {
    "start": "Starting processes",
    "load": "Building and importing",
    "reference": "Preparing the reference",
    "trials": "Correctness trials",
    "timing": "Timing",
    "trace": "Tracing launches",
    "waiting": "Waiting for the device",
}


def wall_clock_parts(episode: Episode) -> dict[str, float]:
    """Seconds by what they went to, the most first. They add up to the wall clock."""
    parts: dict[str, float] = defaultdict(float, {_MODEL: episode.model_s})
    for event in (each for turn in episode.turns for each in turn.results):
        verdict, left_s = event.result.verdict, event.seconds
        # A submission that was judged again has the phases of that later time.
        if verdict and verdict.seconds.total <= event.seconds:
            for name, seconds in verdict.seconds.phases.items():
                parts[_PHASES.get(name, _TOOLS)] += seconds
                left_s -= seconds
        parts[_TOOLS] += left_s
    parts[_BETWEEN] = episode.wall_s - sum(parts.values())
    return {name: parts[name] for name in sorted(parts, key=lambda n: -parts[n]) if parts[name] > 0}
