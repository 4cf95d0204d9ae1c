"""From a capture to one package, with its result and its page."""

import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.api.tuning import usual_jobs
from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.judge.process.child import describe_exit
from kettle.package import writing as packages
from kettle.package.model import finding, gains
from kettle.package.model.finding import PartKernel, Say, Search
from kettle.package.model.job import TrialJob, TrialReport
from kettle.package.packing import SPEC_FILE, identifier
from kettle.profile.standalone import scratch
from kettle.record.capture import Capture
from kettle.record.errors import StatusError, usage_error, writing
from kettle.record.folder import RunFolder
from kettle.record.optimized import ModelTiming, OptimizedModel
from kettle.record.replacing import replace_file
from kettle.record.verdict import Status
from kettle.report.model_page import render_model_page
from kettle.search.settings import SearchSettings
from kettle.sweep.disk import hold

PACKAGE_FOLDER, RESULT_FILE, PAGE_FILE = "package", "optimized.json", "optimized.html"
_TRIAL_S, _TRIAL_RUNS = 600, 100


@dataclass(frozen=True)
class ModelPlan:
    capture: Path
    out: Path
    options: JudgeOptions
    name: str | None = None
    start: Path | None = None
    """A folder with the user's own kernels."""
    compiled: bool = False
    jobs: int | None = None
    search: Search | None = None
    settings: SearchSettings | None = None
    """The budget of all the searches together."""
    has_model: bool = False
    """Without a language model, a search can only tune a kernel that is there."""


def optimize_model(plan: ModelPlan, say: Say = lambda line: None) -> OptimizedModel:
    """Raises StatusError."""
    capture, out = Capture.read(plan.capture), plan.out
    name = packages.check_name(plan.name or f"fast_{identifier(capture.model)}")
    packages.check_place(out / PACKAGE_FOLDER)
    if capture.script and not Path(capture.script.path).is_file():
        raise usage_error(f"{capture.script.path} is gone, and is needed to bring up the model.")
    kernels = finding.starting_kernels(capture, plan.capture, plan.options, plan.start)
    with hold(RunFolder(out)), scratch() as work:
        _find_and_pack(plan, kernels, work / "kernels", say)
        # A layer then stays only if it beats the kernels of its own parts.
        kernels.sort(key=lambda each: -len(each.part.inside))
        timing = _Assembly(plan, capture, name, work, say).settle(kernels)
        kept = [each.result for each in kernels if each.is_in]
        result = OptimizedModel(
            model=capture.model,
            device=capture.device,
            compiled=plan.compiled,
            package=name if kept else None,
            timing=timing,
            agreement=kept[-1].agreement if kept else None,
            parts=[each.result for each in kernels],
        )
        with writing(out, "choose another --out"):
            if kept:
                packages.put_in_place(work / PACKAGE_FOLDER, out / PACKAGE_FOLDER)
            replace_file(out / RESULT_FILE, result.model_dump_json(indent=2).encode())
            replace_file(out / PAGE_FILE, render_model_page(result, capture).encode())
    return result


def _find_and_pack(plan: ModelPlan, kernels: list[PartKernel], folder: Path, say: Say) -> None:
    if not kernels:
        return
    jobs = plan.jobs or usual_jobs(kernels[0].options)
    with JudgePool(jobs) as pool:
        finding.judge_kernels(kernels, pool, say)
        if plan.search and plan.settings:
            open_to = [each for each in kernels if plan.has_model or each.is_in]
            found = finding.search_kernels(open_to, plan.search, plan.settings, plan.out, say)
            finding.judge_kernels(found, pool, say)
        finding.pack_kernels(kernels, pool, folder, say)
    faults = [each for each in kernels if each.is_fault]
    if faults and not any(each.is_in for each in kernels):
        message = f"No kernel could be tried. For {faults[0].name}, {faults[0].result.left_out}."
        raise StatusError(Status.NOT_JUDGED, message)


@dataclass(frozen=True)
class _Assembly:
    plan: ModelPlan
    capture: Capture
    name: str
    work: Path
    say: Say

    def settle(self, kernels: Sequence[PartKernel]) -> ModelTiming | None:
        """After a kernel has crashed or failed the package's test, the rest are tried again."""
        while trying := {each.name: each for each in kernels if each.is_in}:
            report = self._try_in_model(list(trying))
            if report.trying:
                trying[report.trying].note(left_out=f"it fails in the model: {report.failure}")
                continue
            trials = report.trials
            if report.timing and not gains.is_gain(report.timing.total):
                reason = f"measured anew, the kernels together show no gain: {report.timing.total}"
                trials = {
                    name: each.model_copy(update={"left_out": each.left_out or reason})
                    for name, each in trials.items()
                }
            kept = {name: each.elements for name, each in trials.items() if not each.left_out}
            try:
                if kept:
                    self._write_tested(kept)
            except packages.PackageTestFailed as error:
                if error.kernel not in trying:
                    raise
                trying[error.kernel].note(left_out=finding.as_clause(str(error)))
                continue
            for name, trial in trials.items():
                notes = trying[name].result.notes + trial.notes
                trying[name].note(**dict(trial) | {"notes": notes})
            return report.timing
        return None

    def _write(self, names: Sequence[str]) -> Path:
        shutil.rmtree(root := self.work / PACKAGE_FOLDER, ignore_errors=True)
        packages.write_package(root, self.name, [self.work / "kernels" / each for each in names])
        return root

    def _write_tested(self, spans: dict[str, tuple[tuple[int, int | None], ...]]) -> None:
        """A kernel is used only in the way in which it was seen to gain."""
        used, unused = ("compiled", "eager") if self.plan.compiled else ("eager", "compiled")
        for name, found in spans.items():
            path = self.work / "kernels" / name / SPEC_FILE
            spec = json.loads(path.read_bytes()) | {used: found, unused: ()}
            path.write_text(json.dumps(spec), encoding="utf-8")
        self.say("Testing the package.")
        on_gpu, memory_bytes = self.capture.target == "cuda", self.plan.options.memory_bytes
        packages.run_tests(self._write(list(spans)), self.name, on_gpu, memory_bytes)

    def _try_in_model(self, names: list[str]) -> TrialReport:
        """The process has the user's environment, as their script needs it."""
        self.say(f"Bringing up {self.capture.model}.")
        calls_s = sum(each.time_us for each in self.capture.calls) / 1e6
        graphs = len(self.capture.calls) * self.plan.compiled
        job = TrialJob(
            capture=self.plan.capture.absolute(),
            package=self._write(names) / self.name,
            kernels=names,
            compiled=self.plan.compiled,
            report=self.work / "trials.json",
            timeout_s=_TRIAL_S * (1 + graphs) + _TRIAL_RUNS * calls_s,
        )
        job.report.write_text("{}", encoding="utf-8")
        command = [sys.executable, "-P", "-m", "kettle.package.model.trials", job.model_dump_json()]
        code = subprocess.run(command, stdout=2, check=False).returncode
        report = TrialReport.model_validate_json(job.report.read_bytes())
        if report.is_done:
            return report
        if code == -signal.SIGINT:
            raise KeyboardInterrupt
        ended = "ran out of time" if code == -signal.SIGALRM else describe_exit(code)
        failure = report.failure or f"its process {ended}"
        if report.trying is None:
            status = Status.BAD_PROBLEM if report.failure else Status.NOT_JUDGED
            raise StatusError(status, f"The model could not be run: {failure}.")
        self.say(f"In the model, {report.trying} fails: {failure}.")
        return report.model_copy(update={"failure": failure})
