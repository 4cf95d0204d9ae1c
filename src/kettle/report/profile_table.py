"""A profiled verdict for the terminal, with its launches as a table."""

from kettle.record.tables import format_table
from kettle.record.units import format_bytes, format_us
from kettle.record.verdict import Profile, Verdict
from kettle.report.launch_names import launch_names
from kettle.tools import profile_reply
from kettle.tools.replies import describe_verdict

_MAX_ROWS = 25
_HEAD = ("Time", "Share", "Calls", "Whose", "Launch", "Grid", "Block", "Registers", "Shared")
_TO_THE_RIGHT = {"Time", "Share", "Calls", "Registers", "Shared"}


def render_profile(verdict: Verdict) -> str:
    if (profile := verdict.profile) is None:
        return describe_verdict(verdict)
    parts = (
        [describe_verdict(verdict.model_copy(update={"profile": None}), None)],
        profile_reply.overview_lines(profile, None),
        _table(profile),
        *([line] for line in profile_reply.counter_lines(profile, len(profile.kernels))),
        profile_reply.closing_lines(profile),
    )
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _table(profile: Profile) -> list[str]:
    groups, rows = profile_reply.launch_groups(profile), []
    names = launch_names(group[0].name for group in groups[:_MAX_ROWS])
    for group in groups[:_MAX_ROWS]:
        first, time_us = group[0], sum(each.duration_us for each in group)
        rows.append(
            (
                format_us(time_us),
                f"{time_us / profile.device_us:.0%}" if profile.device_us else "",
                str(len(group)),
                profile_reply.owner(first),
                names[first.name],
                "×".join(map(str, first.grid or ())),
                "×".join(map(str, first.block or ())),
                "" if first.registers is None else str(first.registers),
                "" if first.shared_bytes is None else format_bytes(first.shared_bytes),
            )
        )
    shown = [column for column in zip(_HEAD, *rows, strict=True) if any(column[1:])]
    head, *cells = list(zip(*shown, strict=True)) or [()]
    lines = format_table(head, cells, _TO_THE_RIGHT).splitlines()
    return lines + [f"and {len(groups) - _MAX_ROWS} shorter"] * (len(groups) > _MAX_ROWS)
