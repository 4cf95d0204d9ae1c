"""Our own kernels beside an agent's, eager PyTorch, the best PyTorch and the hardware's floor.

python -m benchmarks.kernels [--cases FOLDER] [--only PATTERN]

Every figure is from a verdict. FOLDER holds the published candidates. It needs a GPU.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.published import at_the_centre, problem_of
from kettle.executor.local import LocalExecutor
from kettle.judge.client import Judge
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.device import Device
from kettle.record.verdict import Precision, Times, Verdict
from kettle.tools.workbench import Workbench

ROOT = Path(__file__).parent.parent
CONTENDERS = ("ours", "agent", "pytorch")


@dataclass(frozen=True)
class Row:
    problem: str
    precision: Precision
    elements: int
    """Of the inputs, weights and output, which must each move once."""
    multiply_adds: int
    """In the matrix products."""
    agent: str | None = None

    def floor_us(self, device: Device) -> float:
        """An fp32 product can be split over the tensor cores, so their peak bounds it too."""
        assert device.bandwidth_gb_s
        moved_bytes = self.elements * (4 if self.precision == "fp32" else 2)
        product_us = 2 * self.multiply_adds / device.dense_tflops["bf16"] / 1e6
        return max(moved_bytes / device.bandwidth_gb_s / 1e3, product_us)


def scan(batch: int, length: int, width: int) -> tuple[int, int]:
    weights = width * (width + 32)
    return 2 * batch * length * width + weights, batch * length * weights


def cross_attention(batch: int, queries: int, keys: int, dim: int) -> tuple[int, int]:
    elements = batch * (2 * queries + keys) * dim + 4 * dim * dim
    return elements, 2 * batch * dim * ((queries + keys) * dim + queries * keys)


def mla_attention(batch: int, tokens: int, width: int, rank: int) -> tuple[int, int]:
    elements = batch * tokens * (2 * width + rank) + 2 * rank * width
    return elements, batch * tokens * width * (2 * rank + tokens)


def mla_expansion(rows: int, width: int, rank: int, kv_width: int) -> tuple[int, int]:
    return (rows + rank) * (width + 2 * kv_width), rows * rank * (width + 2 * kv_width)


SMALL = [
    Row("selective_scan:medium", "fp32", *scan(16, 2048, 256), "scan_final"),
    Row("rope_cross_attention", "fp32", *cross_attention(4, 64, 128, 256), "cross_attention_final"),
    Row("mla_attention", "fp32", *mla_attention(2, 32, 64, 24), "mla_attention_fenced"),
    Row("mla_expansion", "fp32", *mla_expansion(384, 256, 48, 128), "mla_expansion_fenced"),
]
PRODUCTION = {
    "selective_scan": scan(8, 4096, 2048),
    "rope_cross_attention": cross_attention(16, 1024, 4096, 1024),
    "mla_attention": mla_attention(4, 2048, 2048, 512),
    "mla_expansion": mla_expansion(32768, 4096, 512, 2048),
}
ROWS = SMALL + [
    Row(f"{name}:production", precision, *work)
    for name, work in PRODUCTION.items()
    for precision in ("fp32", "bf16")
]


def judge(row: Row, contender: str, cases: Path | None, pool: LocalExecutor) -> Verdict | None:
    """Ours faces every size. The others are right, or compile once, only at the centre sizes."""
    problem = find_problem(row.problem)
    if contender == "agent":
        if not (row.agent and cases):
            return None
        path = cases / "candidates" / f"{row.agent}.py"
        problem = find_problem(str(problem_of(path)))
    else:
        folder = "kernels" if contender == "ours" else "benchmarks/best_pytorch"
        path = ROOT / folder / f"{problem.name}.py"
    options = JudgeOptions(
        target="cuda", precision=row.precision, allow_pytorch=contender == "pytorch", timeout_s=600
    )
    bench = Workbench(problem if contender == "ours" else at_the_centre(problem), options, pool)
    verdict = bench.check(read_candidate(path))
    said = (row.problem, row.precision, contender, cell(verdict), f"{verdict.seconds.total:.0f} s")
    print(*said, verdict.message, *verdict.warnings, flush=True)
    return verdict


def times_cell(times: Times) -> str:
    queued = f"{times.queued_us:,.1f}" if times.queued_us else "–"
    return f"{queued} ({times.median_us:,.0f})"


def cell(verdict: Verdict | None) -> str:
    if verdict is None:
        return "–"
    return times_cell(verdict.timing.candidate) if verdict.timing else verdict.status


def line(row: Row, verdicts: dict[str, Verdict | None], device: Device) -> str:
    ours, best = (each and each.timing for each in (verdicts["ours"], verdicts["pytorch"]))
    ratio = "–"
    if ours and best:
        times = (ours.candidate, best.candidate)
        both_queued = all(each.queued_us for each in times)
        our_us, best_us = (each.queued_us if both_queued else each.median_us for each in times)
        ratio = f"{best_us / our_us:.2f}"
    cells = [row.problem, row.precision, cell(verdicts["ours"]), cell(verdicts["agent"])]
    cells += [times_cell(ours.reference) if ours else "–", cell(verdicts["pytorch"]), ratio]
    return f"| {' | '.join(cells)} | {row.floor_us(device):.3g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--only", default="", help="searched in 'PROBLEM PRECISION CONTENDER'")
    parser.add_argument("--jobs", type=int, default=6)
    given = parser.parse_args()
    # The longest first: compiling takes longer than any verdict.
    wanted = [
        (row, contender)
        for contender in reversed(CONTENDERS)
        for row in ROWS
        if re.search(given.only, f"{row.problem} {row.precision} {contender}")
    ]
    with LocalExecutor(given.jobs, ()) as pool, ThreadPoolExecutor(given.jobs) as threads:
        found = threads.map(lambda each: judge(*each, given.cases, pool), wanted)
        verdicts = dict(zip(wanted, found, strict=True))
    with Judge(None, JudgeOptions(target="cuda")) as idle:
        device = idle.device
    print(f"\n{device.name}, PyTorch {device.details['PyTorch']}. Queued µs (latency µs)\n")
    print(
        "| Problem | Precision | Ours | Agent | Eager | Best PyTorch | Its time over ours | Floor |"
    )
    print("|---" * 8 + "|")
    for row in ROWS:
        print(line(row, {each: verdicts.get((row, each)) for each in CONTENDERS}, device))


if __name__ == "__main__":
    main()
