"""`kettle capture` on public architectures: its problems, their lint, its time and its memory.

    python benchmarks/capture.py [NAME...] [--target cpu|cuda] [--random] [--keep FOLDER]

Memory is the peak of the script's process: its resident set on a CPU, and PyTorch's allocations on
a GPU. It is given for the script alone, and for the same script under `kettle capture`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kettle.capture.summary import describe_capture
from kettle.record.capture import Capture

SCRIPT = Path(__file__).parent / "user_scripts" / "models.py"
NAMES = ("llama", "vit", "resnet", "mixtral", "mamba")
JOBS = {"cpu": 1, "cuda": 2}
KETTLE = (sys.executable, "-m", "kettle")


def measured(*command: object) -> tuple[float, float]:
    """Its seconds, and its peak in MiB."""
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    peak = re.search(r"peak bytes: (\d+)", done.stdout + done.stderr)
    return time.monotonic() - started, int(peak[1]) / 2**20


def report(name: str, target: str, flags: list[str], folder: Path) -> bool:
    alone_s, alone_mib = measured(sys.executable, SCRIPT, name, target, *flags)
    command = (*KETTLE, "capture", SCRIPT, "--out", folder, "--", name, target, *flags)
    capture_s, capture_mib = measured(*command)
    capture = Capture.read(folder)
    print(
        f"{describe_capture(capture)}\n\n{name}: weights {capture.weights_bytes / 2**20:,.0f} MiB; "
        f"alone {alone_mib:,.0f} MiB and {alone_s:.0f} s; captured {capture_mib:,.0f} MiB "
        f"({capture_mib / alone_mib:.2f}×) and {capture_s:.0f} s.",
        flush=True,
    )
    is_clean = True
    for precision in {each.precision for each in capture.problems}:
        files = [each.file_in(folder) for each in capture.problems if each.precision == precision]
        judge = ("--target", target, "--precision", precision, "--jobs", str(JOBS[target]))
        is_clean &= not subprocess.run([*KETTLE, "problems", "lint", *files, *judge]).returncode
    print(f"{name}: {'all' if is_clean else 'not all'} problems pass the lint.\n", flush=True)
    return is_clean and capture_mib < 2 * alone_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--random", action="store_true", help="download no weights")
    parser.add_argument("--keep", type=Path, help="a folder in which the captures stay")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, flags = given.keep or Path(scratch), ["--random"] * given.random
        passed = [report(name, given.target, flags, folder / name) for name in given.names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
