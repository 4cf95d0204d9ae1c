"""Verdicts an hour through `kettle sweep`, where every candidate is a source never built before.

python -m benchmarks.sweep_throughput [--target cpu]

A local server answers at once, and each episode is one submission: a build, every check and the
timing. The rate is set beside a serial stock `load_inline` build-and-check, and the speedups
beside those of the same candidates judged alone.
"""

import argparse
import contextlib
import multiprocessing
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kettle.agent.replay_file import BUILT_IN
from kettle.build.builder import Builder
from kettle.build.directory import CORES
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.episode import Episode
from kettle.record.folder import RunFolder
from kettle.record.log import LogError, read_episode
from kettle.settings import cache_folder
from kettle.tools.workbench import Workbench
from tests.support.server import ScriptedServer
from tests.support.wire import Say, call

PROBLEM = "rmsnorm_residual_gate"
CONFIG = """
problems = "{problem}"
samples = {episodes}
judge.target = "{target}"
{machines}
[[models]]
model = "chat/scripted"
base_url = "{url}"
concurrency = {in_flight}
"""


def never_seen(target: str) -> str:
    """A new constant in the kernel and a new check on the host. Neither changes the work."""
    code, salt = (BUILT_IN / f"demo/{target}_final.py").read_text(), secrets.randbelow(10**7)
    kernel, host = "width + eps)", "    auto out = torch::empty_like(x);"
    assert kernel in code and host in code
    code = code.replace(kernel, f"width + eps + 1.{salt:07}e-20f)")
    return code.replace(host, f'    TORCH_CHECK(x.size(0) != -1 - {salt}, "{salt}");\n{host}')


def stock_s(target: str) -> float:
    """Five trials and a hundred timed calls of each, in a new process, without torch's import."""
    import torch

    from kettle.problems.loading import Problem
    from kettle.problems.sizes import Sizes

    problem, device = Problem(find_problem(PROBLEM)), torch.device(target)
    if target == "cuda":
        os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TORCH_EXTENSIONS_DIR"] = folder
        started, names = time.monotonic(), {}
        exec(never_seen(target), names)
        arguments = problem.init_inputs(Sizes(), 0)
        models = [kind(*arguments).to(device) for kind in (problem.module.Model, names["ModelNew"])]
        for trial in range(5):
            inputs = problem.inputs(Sizes(), trial, device, torch.float32)
            assert torch.allclose(*(model(*inputs) for model in models), atol=1e-4, rtol=1e-4)
        for model in models * 100:
            model(*inputs)
            if target == "cuda":
                torch.cuda.synchronize()
        return time.monotonic() - started


def sweep(arguments: argparse.Namespace, folder: RunFolder) -> float:
    """The command's wall clock, from its start to its end or to the time limit."""

    def submit(_request: object) -> Say:
        return Say(calls=[call("submit_kernel", never_seen(arguments.target))])

    machines = f"machines.judges = {arguments.judges}" if arguments.judges else ""
    with ScriptedServer(rule=submit) as server, tempfile.NamedTemporaryFile("w") as config:
        fields = {"problem": PROBLEM, "url": server.url, "machines": machines}
        config.write(CONFIG.format(**vars(arguments), **fields))
        config.flush()
        command = [sys.executable, "-m", "kettle", "sweep", config.name, "--out", folder.root]
        started = time.monotonic()
        with subprocess.Popen(command, env=os.environ | {"no_proxy": "127.0.0.1"}) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(arguments.seconds)
            wall_s = time.monotonic() - started
            process.terminate()
    return wall_s


def submitted(folder: RunFolder) -> list[Episode]:
    episodes = []
    for log in folder.logs():
        with contextlib.suppress(LogError):
            episodes.append(read_episode(log))
    return sorted((each for each in episodes if each.scored), key=lambda each: each.end.at)


def compare_alone(episodes: list[Episode], count: int) -> None:
    """The episodes are taken from the middle of the sweep, when the load is at its fullest."""
    first = max(0, (len(episodes) - count) // 2)
    options = JudgeOptions.model_validate(episodes[0].header.judge)
    pairs = []
    with Workbench(find_problem(PROBLEM), options) as bench:
        for episode in episodes[first : first + count]:
            verdict = bench.call("submit_kernel", {"kernel_code": episode.submission.code}).verdict
            assert verdict.timing, verdict.message
            pairs.append((episode.submission.speedup, verdict.timing.speedup))
            print("speedup under load {:.3f}, alone {:.3f}".format(*pairs[-1]))
    gaps = [abs(loaded / alone - 1) for loaded, alone in pairs]
    print(f"pairs differ by {statistics.median(gaps):.1%} (median), {max(gaps):.1%} at most")
    alone, loaded = [pair[1] for pair in pairs], [each.submission.speedup for each in episodes]
    for name, each in (("under load", loaded), ("alone", alone)):
        spread = f"{min(each):.3f} to {max(each):.3f}"
        print(f"all {len(each)} {name}: median {statistics.median(each):.3f}, {spread}")
    gap = statistics.median(loaded) / statistics.median(alone) - 1
    print(f"the medians differ by {gap:+.1%}; the target is 5%")


def report_rate(episodes: list[Episode], wall_s: float, in_flight: int) -> float:
    verdicts = [episode.submission.verdict for episode in episodes]
    assert verdicts, "No episode was finished: raise --seconds."
    for verdict in verdicts:
        assert verdict.timing, f"{verdict.status}: {verdict.message}"
        assert [(each.cached, each.path) for each in verdict.extensions] == [(False, "fast")]
    hourly = len(verdicts) / wall_s * 3600
    print(f"\n{verdicts[0].device}, {CORES} cores, {in_flight} episodes in flight")
    print(f"{len(verdicts)} verdicts in {wall_s:.1f} s, with the start: {hourly:,.0f} an hour")
    build_s = statistics.median(verdict.seconds.build for verdict in verdicts)
    total_s = statistics.median(episode.tool_s for episode in episodes)
    print(f"a verdict under load takes {total_s:.1f} s, of which {build_s:.1f} s is its build")
    return hourly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--in-flight", type=int, default=16)
    parser.add_argument("--judges", type=int, help="by default, as the sweep chooses")
    parser.add_argument("--seconds", type=float, default=45, help="stop the sweep after this")
    parser.add_argument("--alone", type=int, default=4, help="candidates to judge again alone")
    parser.add_argument("--stock-samples", type=int, default=1)
    parser.add_argument("--stock-beside", action="store_true", help="build them during the rest")
    parser.add_argument("--out", type=Path, help="a new folder, to keep the run in")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    Builder(cache_folder()).warm(cuda=arguments.target == "cuda")
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as serial,
    ):
        targets = [arguments.target] * arguments.stock_samples
        beside = serial.map(stock_s, targets) if arguments.stock_beside else None
        folder = RunFolder(arguments.out or Path(scratch))
        assert not folder.logs(), "--out holds episodes already."
        wall_s = sweep(arguments, folder)
        episodes = submitted(folder)
        hourly = report_rate(episodes, wall_s, arguments.in_flight)
        if arguments.alone:
            compare_alone(episodes, arguments.alone)
        times_s = list(beside or serial.map(stock_s, targets))
    if times_s:
        median_s = statistics.median(times_s)
        how = "DURING the sweep and the lone verdicts" if beside else "after the rest"
        print(f"stock build-and-check, {len(times_s)} in series {how}: median {median_s:.1f} s")
        print(f"the sweep is {hourly * median_s / 3600:.1f} times as fast; the target is 20")


if __name__ == "__main__":
    main()
