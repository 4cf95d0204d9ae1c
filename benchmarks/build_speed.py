"""A new C++ source from a new process: `kettle build` beside stock `load_inline`, in one run.

Usage: build_speed.py [--rounds 3]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import kettle
from kettle.build.builder import Builder
from kettle.settings import cache_folder

CANDIDATE = Path(kettle.__file__).parent / "agent/examples/cpp.py.txt"
COMMANDS = {"kettle build": ["-m", "kettle", "build"], "stock load_inline": []}


def wall_s(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "candidate.py")
        never_seen = f'cpp_sources=source + "// {uuid.uuid4()}"'
        path.write_text(CANDIDATE.read_text().replace("cpp_sources=source", never_seen))
        programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = {**os.environ, "TORCH_EXTENSIONS_DIR": folder, "PATH": programs}
        started = time.monotonic()
        line = [sys.executable, *command, str(path)]
        subprocess.run(line, env=environment, check=True, capture_output=True)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    Builder(cache_folder()).warm(cuda=False)
    times_s = [[wall_s(command) for command in COMMANDS.values()] for _ in range(rounds)]
    for name, column in zip(COMMANDS, zip(*times_s, strict=True), strict=True):
        print(f"{name}:", *(f"{each:.1f} s" for each in column))
    ratio = statistics.median(stock / ours for ours, stock in times_s)
    print(f"kettle is {ratio:.1f} times as fast; the load average is {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
