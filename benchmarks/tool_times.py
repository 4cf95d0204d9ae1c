"""How long each tool takes on published candidates, beside stock `load_inline`, in one run.

python -m benchmarks.tool_times CASES

CASES has `problems/` and `candidates/` from PopcornBench's published traces. It needs a GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.published import problem_of
from kettle.build.builder import Builder
from kettle.build.directory import CORES
from kettle.judge.client import Judge
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.settings import cache_folder
from kettle.tools.workbench import Workbench

DO_NOT_BUILD = ("scan_turn01", "scan_turn02", "scan_turn03", "scan_turn04")
SLOW_REFERENCES = ("scan", "mla_attention")


def never_seen(candidate: Path) -> str:
    """The same code, with a comment that no cache has met."""
    line, code = "#include <cuda_runtime.h>", read_candidate(candidate).code
    assert line in code
    return code.replace(line, f"{line} // {uuid.uuid4()}")


def stock_s(candidate: Path, arch: str) -> float:
    """The file alone is timed, without the import of torch."""
    script = (
        "import sys, time, torch.utils.cpp_extension; started = time.monotonic(); "
        "exec(sys.stdin.read(), {}); print(time.monotonic() - started)"
    )
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "TORCH_EXTENSIONS_DIR": folder,
            "TORCH_CUDA_ARCH_LIST": f"{arch[3:-1]}.{arch[-1]}",
        }
        done = subprocess.run(
            [sys.executable, "-c", script],
            input=never_seen(candidate),
            env={**os.environ, **settings},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return float(done.stdout.split()[-1])


def tool_times_s(candidate: Path) -> dict[str, float]:
    """Each call follows the last at once, as if the model took no time to think."""
    calls = {"compile_kernel": "compile_kernel", "same source again": "compile_kernel"}
    if candidate.name.startswith(DO_NOT_BUILD):
        calls = {"compile error": "compile_kernel"}
    else:
        slow = ", slow reference" if candidate.name.startswith(SLOW_REFERENCES) else ""
        calls |= {"run_correctness": "run_correctness", f"submit_kernel{slow}": "submit_kernel"}
    arguments, times_s = {"kernel_code": never_seen(candidate)}, {}
    with Workbench(find_problem(str(problem_of(candidate))), JudgeOptions(target="cuda")) as bench:
        bench.task()
        for label, tool in calls.items():
            started = time.monotonic()
            verdict = bench.call(tool, arguments).verdict
            times_s[label] = time.monotonic() - started
            assert verdict is not None
            print(f"{candidate.stem:30} {label:30} {times_s[label]:6.2f} s  {verdict.status}")
    return times_s


def episode_s(cases: Path, out: Path) -> float:
    """The scan's six candidates as one replayed episode, from the start of `kettle run`."""
    final = cases / "candidates/scan_final.py"
    earlier = sorted(cases.glob("candidates/scan_turn*.py"))
    calls = [("compile_kernel", never_seen(path)) for path in earlier]
    calls.append(("run_correctness", calls[-1][1]))
    code = never_seen(final)
    calls += [(tool, code) for tool in ("run_correctness", "profile_kernel", "submit_kernel")]
    with tempfile.TemporaryDirectory() as folder:
        replay = Path(folder, "scan.toml")
        for number, (tool, text) in enumerate(calls):
            Path(folder, f"{number}.py").write_text(text)
            with replay.open("a") as file:
                file.write(
                    f'[[turn]]\n[[turn.call]]\ntool = "{tool}"\nkernel_file = "{number}.py"\n'
                )
        command = ["run", str(problem_of(final)), "--model", f"replay/{replay}", "--out", str(out)]
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "kettle", *command], check=True)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="for the episode")
    arguments = parser.parse_args()
    candidates = sorted(arguments.cases.glob("candidates/*.py"))
    building = [path for path in candidates if not path.name.startswith(DO_NOT_BUILD)]
    with Judge(None, JudgeOptions(target="cuda")) as judge:
        device = judge.device
    times_s: dict[str, list[float]] = defaultdict(list)
    # A stock build runs two compilers, and gets a core for each.
    with ThreadPoolExecutor(max(CORES // 3, 1)) as pool:
        times_s["stock load_inline"] = list(pool.map(lambda p: stock_s(p, device.arch), building))
    print("stock load_inline:", *(f"{each:.1f} s" for each in times_s["stock load_inline"]))

    Builder(cache_folder()).warm(cuda=True)
    # This one's extension builds, and it has no ModelNew to run.
    for candidate in (path for path in candidates if "no_modelnew" not in path.name):
        for label, time_s in tool_times_s(candidate).items():
            times_s[label].append(time_s)
    times_s["scan episode"] = [episode_s(arguments.cases, arguments.out)]

    print(f"\n{device.name}, {CORES} cores, PyTorch {device.details['PyTorch']}")
    for label, each in times_s.items():
        print(f"{label:30} median {statistics.median(each):6.2f} s  most {max(each):6.2f} s")
    ratio = statistics.median(times_s["stock load_inline"]) / statistics.median(
        times_s["compile_kernel"]
    )
    print(f"compile_kernel is {ratio:.1f} times as fast as stock load_inline")


if __name__ == "__main__":
    main()
