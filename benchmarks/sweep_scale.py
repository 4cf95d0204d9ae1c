"""What a sweep of many episodes costs its own process, and how long it takes to resume.

python -m benchmarks.sweep_scale [--episodes 10000]

Each episode is a replay of one `static_check`, so the judge does next to nothing.
"""

import argparse
import resource
import tempfile
import threading
import time
from pathlib import Path

import psutil
from rich.console import Console

from kettle.record.folder import RunFolder
from kettle.sweep.launch import run_sweep
from kettle.sweep.progress import SweepProgress

CONFIG = """
problems = "rmsnorm_residual_gate"
samples = {episodes}
judge.target = "cpu"
models = {{ model = "replay/turns.toml", concurrency = 16 }}
"""
REPLAY = '[[turn]]\n[[turn.call]]\ntool = "static_check"\nkernel_code = "x = 1"\n'


class Watching(SweepProgress):
    threads = files = 0

    def show(self, count: object) -> None:
        self.threads = max(self.threads, threading.active_count())
        self.files = max(self.files, psutil.Process().num_fds())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10_000)
    episodes = parser.parse_args().episodes
    with tempfile.TemporaryDirectory() as root:
        config, folder = Path(root, "sweep.toml"), RunFolder(Path(root, "out"))
        config.write_text(CONFIG.format(episodes=episodes))
        Path(root, "turns.toml").write_text(REPLAY)
        watching = Watching(Console(quiet=True))

        def run(name: str) -> None:
            wall_s, cpu_s = time.monotonic(), time.process_time()
            assert run_sweep(config, folder, watching).scored == episodes
            wall_s, cpu_s = time.monotonic() - wall_s, time.process_time() - cpu_s
            print(f"{name}: {wall_s:.1f} s, with {cpu_s:.1f} s of CPU", flush=True)

        run(f"{episodes:,} episodes")
        run("the same command again")
        folder.rows.unlink()
        run("again, without its cache")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"at most {peak_mib:.0f} MiB, {watching.threads} threads, {watching.files} open files")


if __name__ == "__main__":
    main()
