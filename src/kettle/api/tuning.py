"""Tuning a candidate's file, with its progress kept beside the output."""

import hashlib
from dataclasses import replace
from pathlib import Path

import kettle
from kettle.api.inputs import resolve_candidate
from kettle.executor.choice import Remote, open_executor
from kettle.executor.local import judges_that_fit
from kettle.judge.bundle import read_bundled
from kettle.judge.client import secret_seed
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.own_files import find_own_files, locate
from kettle.problems.source import ProblemSource
from kettle.problems.travel import own_contents
from kettle.record.replacing import replace_file
from kettle.search.settings import require_clock
from kettle.targets.devices import visible_gpus
from kettle.tools.workbench import Workbench
from kettle.tune.progress import Progress, read_progress
from kettle.tune.result import Tuning
from kettle.tune.space import Space
from kettle.tune.steps import tune_candidate, tuned
from kettle.tune.tuner import TuningOptions


def tune_file(
    problem: ProblemSource,
    path: Path,
    out: Path,
    options: JudgeOptions,
    tuning_options: TuningOptions,
    jobs: int | None,
    remote: Remote,
) -> Tuning:
    """Raises StatusError, or OSError where it cannot write."""
    say = tuning_options.on_step
    # A wrong declaration is refused before any judge starts.
    Space(original := read_candidate(path))
    # What travels to a server has its CUDA files pasted in, and what is written must not.
    candidate = resolve_candidate(path, travels=True) if remote else original
    home = path.absolute().parent
    folders = [str(home), *problem.import_folders]
    modules = find_own_files(original.code, original.path, folders).modules
    reads_beside = "__file__" in original.code or any(
        locate(name, problem.import_folders) is None for name, _ in modules
    )
    if reads_beside and out.absolute().parent != home:
        say(f"Note: {out} will need the files that {path} reads beside itself.")
    stored = out.with_name(f"{out.name}.progress.json")
    progress = read_progress(stored)
    with open_executor(jobs or (None if remote else usual_jobs(options)), remote) as executor:
        bench = Workbench(problem, options, executor)
        task = bench.task()
        require_clock(tuning_options.clock, task.target)
        files = (problem.text, own_contents(problem), read_bundled(path), modules)
        terms = (kettle.__version__, files, options, task.device)
        identity = hashlib.sha256(repr(terms).encode()).hexdigest()
        if progress and progress.identity == identity:
            say(f"Resuming, with {sum(map(len, progress.records.values()))} settings tried.")
        else:
            if progress:
                say("Starting again: the files, the options or the device have changed.")
            seed = secret_seed() if options.seed is None else options.seed
            progress = Progress(identity=identity, seed=seed)
        progress.save(stored)

        def on_step(line: str) -> None:
            progress.save(stored)
            say(line)

        tuning_options = replace(tuning_options, jobs=executor.size, on_step=on_step)
        try:
            tuning = tune_candidate(candidate, bench, progress, tuning_options)
        finally:
            if not any(progress.records.values()):
                stored.unlink(missing_ok=True)
    if tuning.status.passed:
        replace_file(out.resolve(), tuned(original, tuning).code.encode())
    if all(each.status.is_judged for each in tuning.tried if each.status):
        stored.unlink(missing_ok=True)
    else:
        say("Some settings were not judged. The same command tries them again.")
    return tuning


def usual_jobs(options: JudgeOptions) -> int:
    """On the CPU target a build would disturb the timing beside it."""
    gpus = 0 if options.target == "cpu" else len(visible_gpus())
    return judges_that_fit(gpus) if gpus else 1
