"""How many public candidates take the fast build, and whether it refuses any that stock builds.

Usage: build_corpus.py FOLDER... --out results.jsonl [--count 120] [--seed 0]

Each sampled file goes through `kettle build --json`. A stock build then checks every compile error
that the fast path reported, and a few of its successes. The same command resumes.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kettle.build.commands import Commands
from kettle.build.directory import BuildDirectory
from kettle.build.outcome import MachineFault
from kettle.build.spec import ExtensionSpec
from kettle.build.stock import build_stock
from kettle.build.toolchain import find_toolchain
from kettle.record.base import Record
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.command import run_confined

RECORD_CALLS = """
import functools, re, sys, unittest.mock, torch.utils.cpp_extension
from kettle.build.spec import ExtensionSpec
def record(make, *args, **kwargs):
    with open("specs.jsonl", "a") as file:
        print(make(*args, **kwargs).model_dump_json(), file=file)
    return unittest.mock.MagicMock()
torch.utils.cpp_extension.load_inline = functools.partial(record, ExtensionSpec.from_call)
torch.utils.cpp_extension.load = functools.partial(record, ExtensionSpec.from_load)
exec(re.sub("(?m)^```.*", "", open(sys.argv[1]).read()), {"__name__": "candidate"})
"""


class Row(Record):
    file: str
    verdict: Verdict
    stock_builds: bool | None = None
    """None where no separate stock build was run."""

    @property
    def fast(self) -> bool:
        return all(each.path == "fast" for each in self.verdict.extensions)

    @property
    def built(self) -> bool:
        failed = self.verdict.status in (Status.COMPILE_ERROR, Status.NOT_JUDGED)
        return bool(self.verdict.extensions) and not failed

    @property
    def refused(self) -> bool:
        return self.verdict.status == Status.COMPILE_ERROR


def sample(folders: list[Path], count: int, seed: int, skipped: set[str]) -> list[Path]:
    """In a random order, so that a run that is cut short is still a fair sample."""
    by_text = {path.read_bytes(): path for each in folders for path in sorted(each.rglob("*.py"))}
    files = [path for text, path in by_text.items() if b"cpp_extension" in text]
    files = [path for path in files if str(path) not in skipped]
    random.Random(seed).shuffle(files)
    return files[:count]


def kettle_build(file: Path) -> Verdict:
    kettle = shutil.which("kettle", path=Path(sys.executable).parent) or "kettle"
    done = subprocess.run([kettle, "build", file, "--json"], capture_output=True, text=True)
    return Verdict.model_validate_json(done.stdout)


def specs_of(file: Path) -> Iterator[ExtensionSpec]:
    with tempfile.TemporaryDirectory() as folder:
        run_confined([sys.executable, "-c", RECORD_CALLS, file.absolute()], Path(folder), 120)
        for recorded in Path(folder).glob("specs.jsonl"):
            yield from map(ExtensionSpec.model_validate_json, recorded.read_text().splitlines())


def stock_builds(file: Path) -> bool | None:
    specs = list(specs_of(file))
    for spec in specs:
        with tempfile.TemporaryDirectory() as folder:
            commands = Commands(spec, find_toolchain(spec.needs_cuda), "sm_90", spec.name)
            try:
                if build_stock(commands, BuildDirectory(Path(folder))):
                    return False
            except MachineFault:
                return None
    return True if specs else None


def summary(rows: list[Row]) -> dict[str, object]:
    built = [row for row in rows if row.built]
    fast = [row for row in built if row.fast]
    refused = [row for row in rows if row.refused]
    extensions = [each for row in rows for each in row.verdict.extensions]
    new = [each for row in fast for each in row.verdict.extensions if not each.cached]
    return {
        "candidates": len(rows),
        "statuses": Counter(row.verdict.status for row in rows),
        "built": len(built),
        "built_fast": len(fast),
        "fast_median_s": statistics.median(each.seconds for each in new) if new else None,
        "fast_builds_checked_by_stock": sum(row.stock_builds is not None for row in fast),
        "built_but_stock_refuses": [row.file for row in fast if row.stock_builds is False],
        "refused_fast": sum(row.fast for row in refused),
        "refusals_confirmed_by_stock": sum(row.stock_builds is False for row in refused),
        "refused_but_stock_builds": [row.file for row in refused if row.stock_builds],
        "fallbacks": Counter(each.fallback_reason for each in extensions if each.fallback_reason),
    }


def save(rows: dict[str, Row], out: Path) -> None:
    out.write_text("".join(row.model_dump_json() + "\n" for row in rows.values()))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stock-sample", type=int, default=5, help="successes to check with stock")
    parser.add_argument("--skip", type=Path, help="a list of files to leave out, one a line")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    rows = {row.file: row for row in map(Row.model_validate_json, lines)}
    skipped = set(options.skip.read_text().splitlines()) if options.skip else set()
    for file in sample(options.folders, options.count, options.seed, skipped):
        if str(file) not in rows:
            rows[str(file)] = Row(file=str(file), verdict=kettle_build(file))
            save(rows, options.out)
    fast = [row for row in rows.values() if row.fast]
    successes = [row for row in fast if row.built][: options.stock_sample]
    for row in [*(row for row in fast if row.refused), *successes]:
        if row.stock_builds is None:
            rows[row.file] = row.model_copy(update={"stock_builds": stock_builds(Path(row.file))})
            save(rows, options.out)
    print(json.dumps(summary(list(rows.values())), indent=2))


if __name__ == "__main__":
    main()
