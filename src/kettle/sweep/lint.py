"""Lints many problems, on a pool of judges."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool, visible_gpus
from kettle.problems.source import ProblemSource
from kettle.record.errors import StatusError
from kettle.record.lint import LintReport
from kettle.sandbox.stopping import stoppable


def lint_each(
    sources: Sequence[ProblemSource], options: JudgeOptions, jobs: int
) -> Iterator[LintReport]:
    """In the order of `sources`."""
    stop = threading.Event()

    def report_on(source: ProblemSource) -> LintReport:
        try:
            with stoppable(stop), pool.lend(source, options) as judge:
                return judge.lint()
        except StatusError as refusal:
            return LintReport(problem=source.name, findings=[], not_linted=str(refusal))

    with JudgePool(jobs, visible_gpus()) as pool, ThreadPoolExecutor(jobs) as threads:
        try:
            yield from threads.map(report_on, sources)
        finally:
            stop.set()
