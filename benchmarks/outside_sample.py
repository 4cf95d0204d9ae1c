"""Draws a sample of public kernels with published verdicts, for `outside_kernels`.

python -m benchmarks.outside_sample OUT --frontier DIR --kernelbench DIR GLOB --cuda-l1 FILE

Each kernel becomes a folder in OUT with its problem, its candidate and `case.json`.
"""

import argparse
import json
import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from kettle.compat.run_folder import find_level, find_samples, read_published
from kettle.judge.watcher import OperatorWatcher
from kettle.problems.loading import Problem, tensors_in
from kettle.problems.sizes import Sizes
from kettle.problems.source import ProblemSource

# The site joins a solution's further files to it under such a heading.
SIDECAR = re.compile(r"^# =+\n# ===== sidecar: ([\w.-]+) \(.*\n# =+\n", re.MULTILINE)
SMALL_BYTES = 16 << 20
# At its first shape this problem needs half of an H100. This is its second published one.
SMALLER = {"06_sonic_moe_swiglu": "\nT_total, H, I, E, K = 4096, 2048, 1024, 64, 4\n"}


@dataclass(frozen=True)
class Kernel:
    source: str
    name: str
    problem: str
    candidate: str
    published_correct: bool
    options: dict[str, Any] = field(default_factory=dict)
    """What that source's own rules allow, and kettle's do not by default."""
    beside: dict[str, str] = field(default_factory=dict)


def frontier(checkout: Path) -> Iterator[Kernel]:
    for path in sorted(checkout.glob("public/data/rundetail/h100/*.json")):
        run = json.loads(path.read_text())
        solution = checkout / f"public/runs/h100/{run['run_id']}_solution.py.txt"
        folder = checkout / "benchmarks/hard/problems-h100" / run["problem"]
        if solution.exists() and folder.exists():
            code, *sidecars = SIDECAR.split(solution.read_text())
            problem = (folder / "reference.py").read_text() + SMALLER.get(run["problem"], "")
            beside = {"reference.py": problem, "shapes.py": (folder / "shapes.py").read_text()}
            beside |= dict(zip(sidecars[::2], sidecars[1::2], strict=True))
            options = {"allow_model_class": True, "allow_output_reuse": True}
            yield Kernel("frontier", run["run_id"], problem, code, run["correct"], options, beside)


def kernelbench(checkout: Path, runs: str) -> Iterator[Kernel]:
    for run in sorted(checkout.glob(f"runs/{runs}")):
        if published := read_published(run):
            samples = find_samples(run, None)
            problems = find_level(str(checkout), samples)
            for each in samples:
                if verdict := published.get((each.problem, each.number)):
                    name, code = f"level{each.level}_{each.problem}", each.path.read_text()
                    text = problems[each.problem].text
                    yield Kernel(runs.split("_")[0], name, text, code, verdict.correctness)


def cuda_l1(path: Path) -> Iterator[Kernel]:
    options = {"allow_pytorch": True, "allow_output_reuse": True, "precision": "tf32"}
    for row in map(json.loads, path.read_text().splitlines()):
        if row["custom_code"]:
            name = f"level{row['level_id']}_{row['task_id']}"
            yield Kernel("cuda-l1", name, row["ref_code"], row["custom_code"], True, options)


class LargestTensor(OperatorWatcher):
    size_bytes = 0

    def watch(self, name, func, args, kwargs):
        result = func(*args, **kwargs)
        self.size_bytes = max([self.size_bytes, *(t.nbytes for t in tensors_in((args, result)))])
        return result


def largest_tensor_bytes(text: str) -> int | None:
    """On the meta device. None for a reference that needs real values."""
    try:
        with torch.device("meta"), torch.no_grad(), LargestTensor() as watcher:
            problem = Problem(ProblemSource(name="sampled", text=text))
            model = problem.module.Model(*problem.init_inputs(Sizes(), 0))
            model(*problem.module.get_inputs())
    except Exception:
        return None
    return watcher.size_bytes


def smaller_sizes(text: str) -> str | None:
    """Lines that make a problem small, by halving the largest size that no weight depends on."""
    with torch.device("meta"):
        sizes = Problem(ProblemSource(name="sampled", text=text)).free_sizes()
    while True:
        lines = "".join(f"\n{name} = {size}" for name, size in sizes.items())
        if (largest_tensor_bytes(text + lines) or math.inf) <= SMALL_BYTES:
            return lines
        if max(sizes.values(), default=1) == 1:
            return None
        sizes[max(sizes, key=sizes.__getitem__)] //= 2


def write(kernel: Kernel, size_bytes: int | None, out: Path) -> None:
    folder = out / f"{kernel.source}--{kernel.name}"
    folder.mkdir(parents=True, exist_ok=True)
    case = {
        "published_correct": kernel.published_correct,
        "options": kernel.options,
        "largest_tensor_bytes": size_bytes,
        # Level 3 has whole networks.
        "smaller_sizes": smaller_sizes(kernel.problem)
        if size_bytes and kernel.name.startswith(("level1", "level2"))
        else None,
    }
    files = {"problem.py": kernel.problem, "candidate.py": kernel.candidate, **kernel.beside}
    for name, text in {**files, "case.json": json.dumps(case)}.items():
        (folder / name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--frontier", type=Path, help="a checkout of kernelbench.com; all are taken"
    )
    parser.add_argument(
        "--kernelbench", nargs=2, action="append", default=[], metavar=("DIR", "RUNS")
    )
    parser.add_argument("--cuda-l1", type=Path, help="CUDA-L1's h100.json")
    parser.add_argument("--correct", type=int, default=46, help="from each of the other sources")
    parser.add_argument("--incorrect", type=int, default=6, help="the same, of published failures")
    parser.add_argument("--any", type=int, help="in place of those two, whatever was published")
    parser.add_argument("--most-gb", type=float, default=1.1, help="for a problem's largest tensor")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for kernel in frontier(arguments.frontier) if arguments.frontier else ():
        write(kernel, None, arguments.out)
    sources = [kernelbench(Path(folder), runs) for folder, runs in arguments.kernelbench]
    for source in [*sources, *([cuda_l1(arguments.cuda_l1)] if arguments.cuda_l1 else [])]:
        kernels, wanted = list(source), {True: arguments.correct, False: arguments.incorrect}
        random.Random(arguments.seed).shuffle(kernels)
        too_large = 0
        if arguments.any:
            kernels = kernels[: arguments.any]
            wanted = Counter(each.published_correct for each in kernels)
        for kernel in (each for each in kernels if wanted[each.published_correct]):
            size_bytes = largest_tensor_bytes(kernel.problem)
            if (size_bytes or 0) > arguments.most_gb * 1e9:
                too_large += 1
            else:
                write(kernel, size_bytes, arguments.out)
                wanted[kernel.published_correct] -= 1
        print(f"{kernels[0].source}: {too_large} passed over as too large, {wanted} still wanted")


if __name__ == "__main__":
    main()
