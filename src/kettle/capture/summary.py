"""A capture in words."""

import shlex
from pathlib import Path

from kettle.record.capture import Capture, ModelPart
from kettle.record.tables import format_table
from kettle.record.units import format_pct, format_us

_LISTED, _LEAST_LISTED_SHARE = 8, 0.01


def describe_capture(capture: Capture) -> str:
    calls = sum(each.count for each in capture.calls)
    lines = [
        f"{capture.model} takes {format_us(capture.time_us)} for {calls} "
        f"call{'s' * (calls != 1)} on {capture.device}.",
        *capture.notes,
    ]
    head = ("Problem", "Stands for", "Share", "Time", "Floor", "To win", "Workloads")
    rows = [
        (
            each.problem,
            stands_for(each),
            format_pct(100 * each.share),
            format_us(each.time_us),
            "" if each.floor_us is None else format_us(each.floor_us),
            format_pct(100 * each.gain_us / capture.time_us),
            str(len(each.workloads)),
        )
        for each in capture.problems
    ]
    lines += ["", format_table(head, rows, right=head[2:]) if rows else "No problem was written."]
    large = [each for each in capture.left_out if each.share >= _LEAST_LISTED_SHARE]
    large.sort(key=lambda each: "cannot be captured" not in each.reason)
    if large:
        lines += ["", "Left out:"]
        lines += [
            f"  {stands_for(each)}, {format_pct(100 * each.share)}: {each.reason}."
            for each in large[:_LISTED]
        ]
    if more := len(capture.left_out) - len(large[:_LISTED]):
        lines.append(f"capture.json lists {more} more.")
    return "\n".join(lines)


def next_steps(capture: Capture, folder: Path) -> list[str]:
    """A problem is judged at fp32 unless its user says otherwise."""
    if not capture.problems:
        return []
    first = capture.problems[0]
    flag = f" --precision {first.precision}" * (first.precision != "fp32")
    place, file = (shlex.quote(str(each)) for each in (folder, first.file_in(folder)))
    return [
        f"To make the model faster: kettle optimize {place}",
        f"To judge a kernel of your own: kettle check {file} CANDIDATE{flag}",
    ]


def stands_for(part: ModelPart) -> str:
    if part.kind == "function":
        return f"{part.name}()"
    if len(part.places) == 1:
        return f"{part.name} at {part.places[0]}" if part.places[0] else part.name
    ends = list(dict.fromkeys(each.rpartition(".")[2] for each in part.places))
    where = f" ({', '.join(ends[:4])})" if part.home.startswith("torch.") else ""
    return f"{len(part.places)} × {part.name}{where}"
