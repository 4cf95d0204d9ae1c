"""The device's clock beside Triton's `do_bench` and Nsight Compute, and what `compare` can tell.

python -m benchmarks.device_clock [peers] [compare]
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kettle
from kettle.executor.local import LocalExecutor
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.targets.programs import find_program
from kettle.tools.comparing import compare_candidates

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x @ x if x.dim() == 2 else x * 3
def get_inputs(shape):
    return [torch.randn(shape, dtype=torch.float16)]
WORKLOADS = {{str(shape): {{"shape": shape}} for shape in {shapes}}}
"""
# The extra programs do the first blocks again.
KERNEL = """
import torch, triton, triton.language as tl
@triton.jit
def triple(x, y, blocks):
    at = (tl.program_id(0) % blocks) * 4096 + tl.arange(0, 4096)
    tl.store(y + at, tl.load(x + at) * 3)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        if x.dim() == 2:
            return x @ x
        y, blocks = torch.empty_like(x), len(x) // 4096
        triple[(int(blocks * {work}),)](x, y, blocks)
        return y
"""
PEER = """
import json, sys, torch, triton.testing
import kernel, problem
times_us = []
for keywords in problem.WORKLOADS.values():
    with torch.device("cuda"):
        (x,), model = problem.get_inputs(**keywords), kernel.ModelNew()
    if sys.argv[1] == "reading":
        # It empties L2 by writing, so the timed call has to write those lines back.
        triton.runtime.driver.active.clear_cache = torch.sum
    if sys.argv[1] != "plain":
        times_us.append(triton.testing.do_bench(lambda: model(x), return_mode="median") * 1e3)
    else:
        [model(x) for _ in range(5)]
print(json.dumps(times_us))
"""
SHAPES = [(1 << 16,), (1 << 22,), (1 << 24,), (1 << 26,), (1 << 29,), (2048, 2048), (4096, 4096)]


def peer_output(mode: str, *tool: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "problem.py").write_text(PROBLEM.format(shapes=SHAPES))
        Path(folder, "kernel.py").write_text(KERNEL.format(work=1))
        line = [*tool, sys.executable, "-c", PEER, mode]
        return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=True).stdout


def peers(_runs: int) -> None:
    texts = (PROBLEM.format(shapes=SHAPES), KERNEL.format(work=1))
    verdict = kettle.check(*map(kettle.Source, texts))
    print(verdict)
    by_triton = zip(*(json.loads(peer_output(m)) for m in ("writing", "reading")), strict=True)
    ncu = [str(find_program("ncu")), "--csv", "--print-units", "base", "--clock-control", "none"]
    ncu += ["--metrics", "gpu__time_duration.sum", "-k", "regex:triple|nvjet|gemm"]
    lines = [line for line in peer_output("plain", *ncu).splitlines() if line.startswith('"')]
    found_us = [float(row["Metric Value"].replace(",", "")) / 1e3 for row in csv.DictReader(lines)]
    print("| Input | Latency, µs | Device, µs | do_bench | With a reading flush | Nsight Compute |")
    for number, (each, triton_us) in enumerate(zip(verdict.workloads, by_triton, strict=True)):
        times, ncu_us = each.timing.candidate, statistics.median(found_us[5 * number :][:5])
        figures = (times.median_us, times.device_us, *triton_us, ncu_us)
        print(f"| {each.name} |", " | ".join(f"{figure:.1f}" for figure in figures), "|")


def compare(runs: int) -> None:
    shapes = [(1 << 26,)]
    problem = ProblemSource(name="triple", text=PROBLEM.format(shapes=shapes))
    plain = Candidate(code=KERNEL.format(work=1))
    with LocalExecutor(4) as executor, ThreadPoolExecutor(4) as threads:
        for work in (1, 1.03):
            sides = (problem, plain, Candidate(code=KERNEL.format(work=work)))
            pending = [
                threads.submit(compare_candidates, *sides, JudgeOptions(), executor)
                for _ in range(runs)
            ]
            results = []
            for each in pending:
                results.append(each.result())
                print(results[-1].message if results[-1].outcome else results[-1])
            print(f"B does {work} times the work:", Counter(each.outcome for each in results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "compare"])
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"peers": peers, "compare": compare}[part](arguments.runs)


if __name__ == "__main__":
    main()
