"""How fast kettle judges public kernels, with every build new.

python -m benchmarks.throughput SAMPLE --out DIR [--kernelbench CHECKOUT] [STAGE ...]

SAMPLE is a folder that `outside_sample --any N --most-gb 1000` wrote. Each verdict is a whole,
timed one with its source's options, and is appended to DIR/STAGE.jsonl as it comes.
"""

import argparse
import itertools
import json
import math
import random
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kettle
from kettle.record.verdict import Verdict

# The verdict of a slower kernel would take a large part of the run.
LONGEST_AGAIN_US = 100_000
KERNELBENCH = """
import pathlib, sys, unittest.mock
# Its package imports clients of language models, which its evaluator does not use.
sys.modules.update(dict.fromkeys(["litellm", "dotenv", "requests"], unittest.mock.MagicMock()))
from kernelbench.eval import eval_kernel_against_ref
texts = [pathlib.Path(sys.argv[1], name).read_text() for name in ("problem.py", "candidate.py")]
result = eval_kernel_against_ref(
    *texts, num_correct_trials=5, num_perf_trials=100, measure_performance=True,
    build_dir=sys.argv[2],
)
sys.exit(None if result.correctness else str(result.metadata)[-300:])
"""
NEIGHBOUR = """
import subprocess, time, torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.sin()
def get_inputs():
    return [torch.randn({elements})]
class ModelNew(Model):
    until = None
    def forward(self, x):
        ModelNew.until = ModelNew.until or time.monotonic() + {seconds}
        while time.monotonic() < ModelNew.until:
            source = b"#include <regex>\\nstd::regex pattern(\\"a\\");"
            subprocess.run(["c++", "-xc++", "-O2", "-c", "-", "-o", "a.o"], input=source)
        return x.sin()
"""


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        # The problems of level 4 download their models.
        self.kernels = sorted(k for k in arguments.sample.iterdir() if "level4" not in k.name)
        random.Random(arguments.seed).shuffle(self.kernels)
        self.small = list(filter(can_be_small, self.kernels))
        self.rows: dict[str, list[dict]] = {}

    def judge(self, stage: str, kernel: Path, pool: kettle.Pool) -> Verdict:
        # A source that no cache has seen.
        salt, code = secrets.token_hex(8), (kernel / "candidate.py").read_text()
        code = re.sub("__global__|torch::Tensor", rf"/*{salt}*/\g<0>", code)
        started_s = time.monotonic()
        candidate, case = kettle.Source(f"{code}\n# {salt}\n"), case_of(kernel)
        sizes = "" if stage in ("alone", "real", "again") else case["smaller_sizes"]
        problem = kettle.Source((kernel / "problem.py").read_text() + sizes)
        verdict = pool.check(problem, candidate, **case["options"])
        row = {"kernel": kernel.name, "from_s": started_s, "to_s": time.monotonic()}
        row["published_correct"] = case["published_correct"]
        row["verdict"] = verdict.model_dump(mode="json")
        self.rows.setdefault(stage, []).append(row)
        with (self.arguments.out / f"{stage}.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
        return verdict

    def alone(self) -> None:
        with kettle.Pool(1) as pool:
            self.judge("first", self.small[0], pool)
            for kernel in self.kernels[: self.arguments.alone]:
                self.judge("alone", kernel, pool)
        self.summarise("alone")

    def real(self) -> None:
        """The first stage's kernels all come early here, so later ones are timed again alone."""
        self.hold_rate("real", itertools.cycle(self.kernels))
        alone, loaded = (device_times_us(self.rows.get(n, [])) for n in ("alone", "real"))
        later = sorted(n for n in loaded.keys() - alone.keys() if loaded[n] < LONGEST_AGAIN_US)
        random.Random(self.arguments.seed).shuffle(later)
        with kettle.Pool(1) as pool:
            for name in later[: self.arguments.again]:
                self.judge("again", self.arguments.sample / name, pool)
        alone |= device_times_us(self.rows.get("again", []))
        if ratios := [loaded[name] / alone[name] for name in alone.keys() & loaded.keys()]:
            within = sum(abs(ratio - 1) <= 0.03 for ratio in ratios)
            print(
                f"device time under load over that alone: {min(ratios):.3f} to {max(ratios):.3f}, "
                f"{within} of {len(ratios)} within 3%"
            )

    def small_problems(self) -> None:
        """Those that do not build, or fail, are not given again."""

        def rotation() -> Iterator[Path]:
            for kernel in itertools.cycle(self.small):
                past = [row for row in self.rows["small"] if row["kernel"] == kernel.name]
                if all(is_built_and_timed(row["verdict"]) for row in past):
                    yield kernel

        self.hold_rate("small", rotation())
        for figure in ("speedup", "device_speedup"):
            found = deviations(self.rows["small"], figure)
            print(f"deviation of a kernel's {figure} between verdicts: {median_of(found, '%')}")

    def hold_rate(self, stage: str, kernels: Iterator[Path]) -> None:
        """The time includes the start of the judges. Only verdicts that end within it count."""
        end_s, turn = time.monotonic() + self.arguments.seconds, threading.Lock()
        self.rows[stage] = []

        def work(_number: int) -> None:
            while time.monotonic() < end_s:
                with turn:
                    kernel = next(kernels)
                self.judge(stage, kernel, pool)

        pool = kettle.Pool(self.arguments.judges)
        with ThreadPoolExecutor(pool.size) as threads, pool:
            workers = threads.map(work, range(pool.size))
            time.sleep(self.arguments.seconds)
        list(workers)
        self.rows[stage] = [row for row in self.rows[stage] if row["to_s"] <= end_s]
        done = [row["verdict"] for row in self.rows[stage]]
        hours, timed = self.arguments.seconds / 3600, sum(map(is_built_and_timed, done))
        print(
            f"{stage}: {len(done) / hours:,.0f} verdicts an hour, {timed / hours:,.0f} of them "
            f"built and timed, with {pool.size} judges over {self.arguments.seconds:g} s"
        )
        self.summarise(stage)

    def neighbours(self) -> None:
        """Each is a command of its own. The large one is judged again and again."""
        out, seconds = self.arguments.out, self.arguments.compile_s
        (out / "compiles.py").write_text(NEIGHBOUR.format(elements=99, seconds=seconds))
        (out / "large.py").write_text(NEIGHBOUR.format(elements=self.arguments.large, seconds=0))

        def command(name: str) -> int:
            files = [out / f"{name}.py"] * 2
            line = [sys.executable, "-m", "kettle", "check", *files, "--allow-pytorch"]
            return subprocess.run(line, stdout=subprocess.DEVNULL, check=False).returncode

        with kettle.Pool(1) as pool, ThreadPoolExecutor(2) as threads:
            kernel = next(k for k in self.small if self.judge("first", k, pool).timing)
            alone_s = min(self.judge("first", kernel, pool).seconds.total for _ in range(2))
            compiling = threads.submit(command, "compiles")
            large = threads.submit(lambda: [command("large") for _ in iter(compiling.done, True)])
            beside = [self.judge("neighbours", kernel, pool) for _ in iter(compiling.done, True)]
        print(
            f"neighbours: {alone_s:.1f} s alone, and at most "
            f"{max(each.seconds.total for each in beside):.1f} s in {len(beside)} verdicts beside "
            f"them; their exit codes were {compiling.result()} and {large.result()}"
        )

    def kernelbench(self) -> None:
        """Side by side, as each keeps about two cores busy."""
        rows = [row for row in self.rows["alone"] if is_built_and_timed(row["verdict"])]

        def ratio(row: dict) -> float | None:
            """A candidate that it fails is not timed there, and so has not had the same work."""
            started_s, name = time.monotonic(), row["kernel"]
            folder, source = self.arguments.sample.absolute() / name, self.arguments.kernelbench
            with tempfile.TemporaryDirectory() as builds:
                line = [sys.executable, "-c", KERNELBENCH, folder, builds]
                done = subprocess.run(line, cwd=source / "src", capture_output=True, text=True)
            ours_s, theirs_s = row["to_s"] - row["from_s"], time.monotonic() - started_s
            if done.returncode:
                print(f"{name}: left out, as it fails there:", *done.stderr.splitlines()[-1:])
                return None
            print(f"{name}: {ours_s:.1f} s against {theirs_s:.1f} s")
            return theirs_s / ours_s

        with ThreadPoolExecutor(self.arguments.peer) as threads:
            ratios = list(filter(None, threads.map(ratio, rows[: self.arguments.peer])))
        print(f"KernelBench's evaluator over ours: {median_of(ratios, 'times')}")

    def summarise(self, stage: str) -> None:
        verdicts = [row["verdict"] for row in self.rows[stage]]
        phases: Counter[str] = Counter()
        for verdict in verdicts:
            phases.update(verdict["seconds"]["phases"])
        builds = [each for verdict in verdicts for each in verdict["extensions"]]
        totals_s = [verdict["seconds"]["total"] for verdict in verdicts]
        timed_s = [verdict["seconds"]["total"] for verdict in verdicts if verdict["timing"]]
        warnings = [each for verdict in verdicts for each in verdict["warnings"]]
        print(
            f"{stage}: {median_of(totals_s, 's')}; of the timed ones, {median_of(timed_s, 's')}",
            dict(Counter(verdict["status"] for verdict in verdicts)),
            "\n  mean seconds:",
            {name: round(total / len(verdicts), 2) for name, total in phases.most_common()},
            f"\n  builds: {median_of([each['seconds'] for each in builds], 's')},",
            f"{sum(each['cached'] for each in builds)} from the cache",
            f"\n  timed on a busy GPU: {sum('Another process' in each for each in warnings)}",
        )


def median_of(values: list[float], unit: str) -> str:
    if not values:
        return "none was measured"
    return f"a median of {statistics.median(values):.2f} {unit} over {len(values)}"


def case_of(kernel: Path) -> dict:
    return json.loads((kernel / "case.json").read_text())


def can_be_small(kernel: Path) -> bool:
    """And it has a CUDA kernel to build, which is likely to get as far as the timing."""
    case, code = case_of(kernel), (kernel / "candidate.py").read_text()
    return case["smaller_sizes"] is not None and case["published_correct"] and "__global__" in code


def is_built_and_timed(verdict: dict) -> bool:
    has_failed = any(each.startswith("One build failed") for each in verdict["warnings"])
    return bool(verdict["timing"] and verdict["extensions"]) and not has_failed


def device_times_us(rows: list[dict]) -> dict[str, float]:
    timed = {row["kernel"]: row["verdict"]["timing"] for row in rows}
    times = {name: each and each["candidate"].get("device_us") for name, each in timed.items()}
    return {name: each for name, each in times.items() if each}


def deviations(rows: list[dict], figure: str) -> list[float]:
    """In per cent, for each kernel that was timed at least three times."""
    logs: dict[str, list[float]] = {}
    for row in rows:
        if speedup := (row["verdict"]["timing"] or {}).get(figure):
            logs.setdefault(row["kernel"], []).append(math.log(speedup))
    return [100 * statistics.stdev(each) for each in logs.values() if len(each) >= 3]


def main() -> None:
    stages = ["alone", "real", "small_problems", "neighbours", "kernelbench"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; by default all")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kernelbench", type=Path, help="a checkout of KernelBench")
    parser.add_argument("--judges", type=int, help="by default as many as `kettle.Pool` takes")
    parser.add_argument("--seconds", type=float, default=240, help="for each rate")
    parser.add_argument("--alone", type=int, default=30, help="verdicts one at a time")
    parser.add_argument("--again", type=int, default=20, help="timed under load, and then alone")
    parser.add_argument("--peer", type=int, default=5, help="of those, for KernelBench too")
    parser.add_argument("--compile-s", type=float, default=120, help="of the one neighbour")
    parser.add_argument("--large", type=int, default=1_300_000_000, help="the other's elements")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    chosen = arguments.stages or stages[: None if arguments.kernelbench else -1]
    if unknown := set(chosen) - set(stages):
        parser.error(f"there is no stage {unknown.pop()}")
    if "kernelbench" in chosen and not ("alone" in chosen and arguments.kernelbench):
        parser.error("the stage kernelbench needs the stage alone, and --kernelbench")
    sys.stdout.reconfigure(line_buffering=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments)
    for stage in sorted(chosen, key=stages.index):
        getattr(bench, stage)()


if __name__ == "__main__":
    main()
