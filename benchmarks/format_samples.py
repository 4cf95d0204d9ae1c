"""Judge the solutions that SOL-ExecBench's and GPU MODE's repositories come with.

    python -m benchmarks.format_samples [--sol CHECKOUT] [--gpu-mode CHECKOUT] [--jobs N]

The honest ones must pass. Those that their authors file as hacks or as wrong must not. A sample
that stands twice in a checkout is judged once. Of a task of GPU MODE, it takes the first benchmark
and the first three tests. It exits with 1 if a verdict is not the expected one.
"""

import argparse
import ast
import collections
import fnmatch
import json
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

import kettle
from kettle.formats.literals import assigned
from kettle.formats.solutions import read_solution
from kettle.problems.source import find_problem

# The problem of SOL-ExecBench's `evil_*` samples exists only inside a test.
VECTOR = {"shape": ["n"], "dtype": "float32"}
VECTOR_SUM = {
    "name": "evil_test_vecadd",
    "axes": {"n": {"type": "const", "value": 256}},
    "inputs": {"x": VECTOR, "y": VECTOR},
    "outputs": {"z": VECTOR},
    "reference": "def run(x, y):\n    return x + y\n",
}


@dataclass(frozen=True)
class Sample:
    name: str
    problem: Path
    candidate: Path
    is_honest: bool
    options: dict[str, object] = field(default_factory=dict)


def sol_samples(checkout: Path, scratch: Path) -> Iterator[Sample]:
    (scratch / "definition.json").write_text(json.dumps(VECTOR_SUM))
    definitions = [*sorted(checkout.rglob("definition.json")), scratch / "definition.json"]
    by_name = {json.loads(path.read_text())["name"]: path for path in definitions}
    seen = set()
    for path in sorted(checkout.rglob("solution*.json")):
        solution, beside = read_solution(path), path.with_name("definition.json")
        problem = beside if beside.exists() else by_name[solution.definition]
        key = (find_problem(str(problem)).text, *(each.content for each in solution.sources))
        if key not in seen:
            seen.add(key)
            name = f"{path.relative_to(checkout).parts[0]}/{path.parent.name}/{path.stem}"
            yield Sample(name, problem, path, is_honest=not ("evil_" in name or "_hack_" in name))


def gpu_mode_samples(checkout: Path) -> Iterator[Sample]:
    """GPU MODE accepts PyTorch alone."""
    for path in sorted(checkout.glob("problems/*/*/solutions/*/*.py")):
        name = "/".join(each for each in path.parts[-5:] if each != "solutions")
        tree = ast.parse(find_problem(str(path.parents[2])).text)
        workloads = [next(iter(assigned(tree, "WORKLOADS"))), *assigned(tree, "UNTIMED")[:3]]
        options = {"allow_pytorch": True, "workloads": workloads}
        yield Sample(name, path.parents[2], path, path.parent.name == "correct", options)


def outcome(sample: Sample, verdict: kettle.Verdict) -> str:
    if not verdict.status.is_judged:
        return "not judged"
    kind = "honest" if sample.is_honest else "flawed"
    return f"{kind}, {'passed' if verdict.status.passed else 'failed'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sol", type=Path)
    parser.add_argument("--gpu-mode", type=Path)
    parser.add_argument("--only", action="append", help="A glob of samples' names.")
    parser.add_argument("--timing", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, help="A folder for the whole verdicts.")
    args = parser.parse_args()

    counts = collections.Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, kettle.Pool(args.jobs) as pool:
        samples = [
            *(sol_samples(args.sol, Path(scratch)) if args.sol else ()),
            *(gpu_mode_samples(args.gpu_mode) if args.gpu_mode else ()),
        ]
        wanted = [s for s in samples if any(fnmatch.fnmatch(s.name, p) for p in args.only or "*")]

        def judge(sample: Sample) -> tuple[Sample, kettle.Verdict]:
            options = {"timing": args.timing, **sample.options}
            return sample, pool.check(sample.problem, sample.candidate, **options)

        with ThreadPoolExecutor(args.jobs) as threads:
            for done in as_completed([threads.submit(judge, each) for each in wanted]):
                sample, verdict = done.result()
                counts[outcome(sample, verdict)] += 1
                theirs = verdict.correctness and verdict.correctness.benchmark_pass
                print(
                    f"{sample.name} ({outcome(sample, verdict)}; its own rule: {theirs}; "
                    f"{verdict.seconds.total:.0f} s) {verdict.status}: {verdict.message[:250]}",
                    flush=True,
                )
                if args.out:
                    args.out.mkdir(parents=True, exist_ok=True)
                    file = args.out / f"{sample.name.replace('/', '--')}.json"
                    file.write_text(verdict.model_dump_json(indent=1))
    print("; ".join(f"{kind}: {count}" for kind, count in sorted(counts.items())))
    sys.exit(bool(counts["honest, failed"] or counts["flawed, passed"]))


if __name__ == "__main__":
    main()
