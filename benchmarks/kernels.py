"""Our own kernels beside an agent's, eager PyTorch, the best PyTorch and the hardware's floor.

python -m benchmarks.kernels [--cases FOLDER] [--only PATTERN]

A row is one profile of our kernel, with the best PyTorch as its baseline. FOLDER holds the
published candidates. It needs a GPU.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.published import at_the_centre, problem_of
from kettle.api.inputs import resolve_baselines
from kettle.executor.local import LocalExecutor
from kettle.judge.client import Judge
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.served_shapes import WORKLOADS_OF
from kettle.problems.source import find_problem
from kettle.record.verdict import Precision, Times, Verdict
from kettle.tools.workbench import Workbench

ROOT = Path(__file__).parent.parent
HEADINGS = ("Problem", "Workload", "Precision", "Ours", "Agent", "Eager", "Best PyTorch")


@dataclass(frozen=True)
class Row:
    problem: str
    workload: str = "small"
    precision: Precision = "fp32"
    agent: str | None = None

    def __str__(self) -> str:
        return f"{self.problem} {self.workload} {self.precision}"


SMALL = [
    Row("selective_scan:medium", agent="scan_final"),
    Row("rope_cross_attention", agent="cross_attention_final"),
    Row("mla_attention", agent="mla_attention_fenced"),
    Row("mla_expansion", agent="mla_expansion_fenced"),
]
ROWS = SMALL + [
    Row(f"{name}:production", workload, precision)
    for name in (row.problem.partition(":")[0] for row in SMALL)
    for workload in WORKLOADS_OF[name]
    for precision in ("fp32", "bf16")
]


def profile_ours(row: Row, pool: LocalExecutor) -> Verdict:
    problem = find_problem(row.problem)
    options = JudgeOptions(
        target="cuda",
        precision=row.precision,
        timeout_s=600,
        workloads=() if row in SMALL else (row.workload,),
        **resolve_baselines([ROOT / "benchmarks/best_pytorch" / f"{problem.name}.py"]),
    )
    candidate = read_candidate(ROOT / "kernels" / f"{problem.name}.py")
    return Workbench(problem, options, pool).profile(candidate, counters=False, energy=False)


def agent_cell(row: Row, cases: Path | None, pool: LocalExecutor) -> str:
    """It is judged on the published problem that it was written for."""
    if not (row.agent and cases):
        return "–"
    path = cases / "candidates" / f"{row.agent}.py"
    problem = at_the_centre(find_problem(str(problem_of(path))))
    verdict = Workbench(problem, JudgeOptions(target="cuda"), pool).check(read_candidate(path))
    return times_cell(verdict.timing.candidate) if verdict.timing else verdict.status


def times_cell(times: Times) -> str:
    device = f"{times.device_us:,.1f}" if times.device_us else "–"
    return f"{device} ({times.median_us:,.0f})"


def line(row: Row, ours: Verdict, agent: str) -> str:
    cells = [f"`{row.problem.removesuffix(':production')}`", row.workload, row.precision]
    if timing := ours.timing:
        best = next(iter(timing.baselines.values()), None)
        roofline = ours.profile and ours.profile.roofline
        cells += [times_cell(timing.candidate), agent, times_cell(timing.reference)]
        cells += [times_cell(best.times) if best else "–"]
        cells += [f"{best.device_speedup:.2f}" if best and best.device_speedup else "–"]
        cells += [f"{roofline.floor_us:,.1f}" if roofline and roofline.floor_us else "–"]
    else:
        cells += [ours.status, agent, *"––––"]
    return f"| {' | '.join(cells)} |"


def measure(row: Row, cases: Path | None, pool: LocalExecutor) -> str:
    ours = profile_ours(row, pool)
    found = line(row, ours, agent_cell(row, cases, pool))
    print(found, f"{ours.seconds.total:.0f} s.", ours.message, *ours.warnings, flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--only", default="", help="searched in 'PROBLEM WORKLOAD PRECISION'")
    parser.add_argument("--jobs", type=int, default=6)
    given = parser.parse_args()
    wanted = [row for row in ROWS if re.search(given.only, str(row))]
    with LocalExecutor(given.jobs, ()) as pool, ThreadPoolExecutor(given.jobs) as threads:
        lines = list(threads.map(lambda row: measure(row, given.cases, pool), wanted))
    with Judge(None, JudgeOptions(target="cuda")) as idle:
        device = idle.device
    print(f"\n{device.name}, PyTorch {device.details['PyTorch']}. Device µs (latency µs)\n")
    print(f"| {' | '.join(HEADINGS)} | Its time over ours | Floor |")
    print("|---" * (len(HEADINGS) + 2) + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
