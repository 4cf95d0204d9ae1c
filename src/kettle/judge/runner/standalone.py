"""Script: call a candidate once for each size, in the folder that holds its job."""

import contextlib
import itertools
import os
import pickle
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from kettle.build.builder import BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge import device_lock
from kettle.judge.extensions import Extensions
from kettle.judge.runner import importing
from kettle.judge.runner.failures import describe_failure
from kettle.judge.runner.folder import move_into
from kettle.judge.runner.instances import build_instance
from kettle.judge.standalone_job import JOB_FILE, SAYS, StandaloneJob
from kettle.judge.watcher import OperatorWatcher
from kettle.judge.weights import WeightSource
from kettle.problems.loading import DTYPES, Problem, tensors_in
from kettle.problems.nested import call_with, map_inputs
from kettle.problems.sizes import Sizes
from kettle.sandbox.rules import confine, gpu_files
from kettle.targets.base import Target
from kettle.targets.choice import open_target

_PRODUCT = re.compile(r"mm|convolution|attention|rnn|lstm")


class _RewrittenProducts(OperatorWatcher):
    """initcheck misses the stores of Hopper's cuBLAS kernels, and sees a copy from the host."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func.namespace == "aten" and _PRODUCT.search(name):
            for each in tensors_in(result):
                if each.layout is torch.strided and not self._target.is_capturing():
                    each.copy_(each.cpu())
        return result


def enter(job: StandaloneJob) -> Target:
    move_into(Path.cwd(), on_cpu=job.target == "cpu")
    target = open_target(job.target, job.precision == "tf32")
    target.check()
    # The tool has made its connection by now, so the candidate's thread can do without any.
    confine([os.getcwd(), "/proc/self", "/dev/shm", *gpu_files()], job.memory_bytes)
    return target


def main() -> None:
    job: StandaloneJob = pickle.loads(Path(JOB_FILE).read_bytes())
    target = enter(job)
    try:
        with _RewrittenProducts(target) if job.rewrite_products else contextlib.nullcontext():
            _run(job, target)
    except Exception as error:
        failure = describe_failure(error, job.candidate.code, on_cpu=False)
        where = f" at line {failure.line}" if failure.line else ""
        print(f"\n{SAYS}failed {failure.message}{where}", flush=True)
        sys.exit(1)


def _run(job: StandaloneJob, target: Target) -> None:
    def built(spec: ExtensionSpec) -> BuildResult:
        for each in (*job.staging.extensions, *job.staging.problem_extensions):
            if each.spec == spec:
                return each.result
        raise RuntimeError(f"the extension {spec.name} differs from the one that was checked")

    Extensions(built, count_calls=False)
    module = importing.new_module(job.candidate, job.problem)
    problem, dtype = Problem(job.problem), DTYPES[job.precision]
    importing.execute(job.candidate, module)
    factory = vars(module).get("ModelNew") or module.Model
    weights = WeightSource(problem, dtype)
    for pick, workload in itertools.product(job.picks, job.staging.workloads):
        sizes = Sizes(pick, job.seed)
        spec = weights.draw(sizes, 0, job.staging.training)[0]
        with device_lock.hold(target.facts(), job.alone), torch.no_grad():
            model = build_instance(factory, spec, job.staging.strategy, target.device).model
            inputs = problem.at(workload).inputs(sizes, job.seed, target.device, dtype)
            if job.warm_up:
                # The call may lengthen a cache among its inputs.
                call_with(model, map_inputs(lambda tensor: tensor, inputs))
            with target.watched():
                call_with(model, inputs)
        if workload == job.staging.workloads[-1]:
            print(f"\n{SAYS}ran {pick}", flush=True)


if __name__ == "__main__":
    main()
