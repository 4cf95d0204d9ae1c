"""What a process needs to run a candidate without a referee, under one of NVIDIA's tools."""

from kettle.build.builder import DEFAULT_ARCH, Builder, BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge.candidate import Candidate
from kettle.judge.messages import Strategy
from kettle.problems.sizes import Pick
from kettle.problems.source import ProblemSource
from kettle.record.base import Record
from kettle.record.verdict import Precision, TargetName

JOB_FILE = "job.pickle"
CANDIDATE_FILE = "kettle_candidate.py"
SAYS = "kettle standalone: "
"""Starts each line in which the process reports: `ran <pick>`, or `failed <cause>`."""


class BuiltExtension(Record):
    spec: ExtensionSpec
    result: BuildResult


class Staging(Record):
    """What the referee learnt while it checked a candidate."""

    extensions: list[BuiltExtension]
    problem_extensions: list[BuiltExtension]
    training: bool
    sizes_vary: bool
    strategy: Strategy = Strategy.COPY
    """How the candidate got the weights that it was right with."""
    workloads: tuple[str | None, ...] = (None,)


class StandaloneJob(Record):
    problem: ProblemSource
    candidate: Candidate
    staging: Staging
    target: TargetName
    gpu: str | None = None
    precision: Precision
    seed: int
    memory_bytes: int
    picks: tuple[Pick, ...] = (Pick.CENTRE,)
    warm_up: bool = False
    alone: bool = False
    """Whether its calls need the device to themselves."""
    rewrite_products: bool = False


class RecordingBuilder(Builder):
    """Remembers the extensions that each source has asked for."""

    _made: tuple[tuple[str, BuiltExtension], ...] = ()

    def build(
        self, spec: ExtensionSpec, candidate_source: str, arch: str = DEFAULT_ARCH
    ) -> BuildResult:
        result = super().build(spec, candidate_source, arch)
        if result.status.passed and all(each.spec != spec for each in self.of(candidate_source)):
            self._made += ((candidate_source, BuiltExtension(spec=spec, result=result)),)
        return result

    def of(self, source: str) -> list[BuiltExtension]:
        return [built for asker, built in self._made if asker == source]

    def keep_only(self, source: str) -> None:
        self._made = tuple(pair for pair in self._made if pair[0] == source)
