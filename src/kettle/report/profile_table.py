"""A profiled verdict for the terminal, with its launches as a table."""

from collections.abc import Iterator

from kettle.record.tables import format_table
from kettle.record.units import format_bytes, format_prefixed, format_us
from kettle.record.verdict import Profile, Verdict, WorkloadResult
from kettle.record.wording import at_workloads
from kettle.report.launch_names import launch_names
from kettle.tools import profile_reply
from kettle.tools.replies import describe_verdict

_MAX_ROWS = 25
_HEAD = ("Time", "Share", "Calls", "Whose", "Launch", "Grid", "Block", "Registers", "Shared")
_TO_THE_RIGHT = {"Time", "Share", "Calls", "Registers", "Shared"}


def render_profile(verdict: Verdict, of_reference: bool = False) -> str:
    if (profile := verdict.profile) is None:
        return describe_verdict(verdict)
    head = [describe_verdict(verdict.model_copy(update={"profile": None}), None)]
    if of_reference:
        head = list(_reference_lines(verdict))
        profile = profile.model_copy(update={"fusion_ratio": None, "energy": None})
    parts = (
        head,
        profile_reply.overview_lines(profile, None),
        _table(profile),
        *([line] for line in profile_reply.counter_lines(profile, len(profile.kernels))),
        profile_reply.closing_lines(profile),
    )
    return "\n\n".join(filter(None, map("\n".join, parts)))


def _reference_lines(verdict: Verdict) -> Iterator[str]:
    """Without the comparison, which is with itself."""
    yield verdict.message
    results: list[WorkloadResult | Verdict] = [*verdict.workloads] or [verdict]
    for each in results:
        if each.timing:
            times = each.timing.reference
            line = f"A call takes {format_us(times.median_us)}"
            line += f" ({format_us(times.device_us)} on the device)" if times.device_us else ""
            if each.memory:
                line += f" and {format_bytes(each.memory.reference_peak_bytes)} of memory"
            line += f", on {', '.join(each.timing.inputs) or 'no inputs'}."
            yield line if isinstance(each, Verdict) else at_workloads([each.name], line)
    if verdict.workloads[1:]:
        yield f"The rest is of the workload {verdict.workloads[0].name}."
    if energy := verdict.profile and verdict.profile.energy:
        yield f"Energy of one call: {format_prefixed(energy.reference.energy_mj / 1e3, 'J')}."
    yield from (f"Note: {warning}" for warning in verdict.warnings)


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
