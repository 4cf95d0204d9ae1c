"""An optimised model in words."""

import shlex
from pathlib import Path

from kettle.record.optimized import OptimizedModel
from kettle.record.speedup import speedup_of, value_of
from kettle.record.tables import format_table
from kettle.record.units import format_ci95, format_ratio, format_us


def describe_optimized(result: OptimizedModel, package: Path) -> str:
    lines = [f"No kernel was kept for {result.model}, so no package was written."]
    if result.package and result.timing:
        total, how = result.timing.total, " under torch.compile" * result.compiled
        head = ("Kernel", "Alone", "In the model")
        rows = [
            (each.problem, format_ratio(alone) if alone else "", str(each.timing.total))
            for each in result.kept
            if each.timing and each.verdict
            for alone in [value_of(speedup_of(each.verdict))]
        ]
        lines = [
            f"{result.model} is {format_ratio(total.speedup)} as fast{how} "
            f"({format_ci95(total.speedup_ci95)}): {format_us(total.after_us)} in place of "
            f"{format_us(total.before_us)}. Its outputs agree.",
            "",
            format_table(head, rows, right=head[1:2]),
        ]
    if others := [each for each in result.parts if each.left_out]:
        lines += ["", "Left out:", *(f"  {each.problem}: {each.left_out}." for each in others)]
    if notes := [f"  {each.problem}: {note}" for each in result.parts for note in each.notes]:
        lines += ["", "Notes:", *notes]
    if result.package:
        name = result.package
        # pip takes a bare name for one in its index.
        place = shlex.quote(str(package) if len(package.parts) > 1 else f"./{package}")
        where = "only under torch.compile" if result.compiled else "only without torch.compile"
        lines += ["", f"The kernels are used as they were timed: {where}."]
        lines += [f"Run `pip install {place}`, and then `import {name}; {name}.apply(model)`."]
    return "\n".join(lines)
