"""Benches that share judges, here or on a server, and work on them that can be cancelled."""

import asyncio
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import anyio

from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool, visible_gpus
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task, ToolResult
from kettle.record.verdict import Verdict
from kettle.remote.bench import RemoteBench
from kettle.remote.client import Client
from kettle.tools.workbench import Workbench

T = TypeVar("T")

_REMOTE_SIZE = 8
_INSIST_S = 0.05


class Bench(Protocol):
    def __enter__(self) -> "Bench": ...
    def __exit__(self, *details: object) -> None: ...
    def task(self) -> Task: ...
    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult: ...
    def check(self, candidate: Candidate, timing: bool = True) -> Verdict: ...
    def profile(self, candidate: Candidate, counters: bool, energy: bool) -> Verdict: ...
    def interrupt(self) -> None: ...


@dataclass(frozen=True)
class _Workers:
    judges: JudgePool
    threads: futures.ThreadPoolExecutor


class Benches:
    """Nothing starts before the first call. All ends when this is closed or dropped, or at exit."""

    def __init__(
        self,
        size: int | None = None,
        gpus: Sequence[int | str] | None = None,
        remote: str | None = None,
        token: str | None = None,
    ) -> None:
        """Raises StatusError for a wrong URL or a missing token."""
        self._client = None if remote is None else Client(remote, token)
        if gpus is None:
            gpus = () if self._client or size == 1 else visible_gpus()
        self._gpus = [str(gpu) for gpu in gpus]
        self.size = size or (_REMOTE_SIZE if self._client else len(self._gpus) or 1)
        # A forked child gets its own. It must neither use nor close those of its parent.
        self._by_process: dict[int, _Workers] = {}
        self._end = weakref.finalize(self, _end_workers, self._by_process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        """Work in flight, and work that waits for a thread, raises Interrupted."""
        if self._client:
            self._client.is_closed = True
        for reference in _OWNERS.keyrefs():
            if (bench := reference()) and _OWNERS.get(bench) == (self, os.getpid()):
                bench.interrupt()
        self._end()

    def open(self, problem: ProblemSource, options: JudgeOptions) -> Bench:
        """It holds no judge between calls."""
        judges = self._workers.judges
        bench: Bench = (
            RemoteBench(problem, options, self._client)
            if self._client
            else Workbench(problem, options, judges)
        )
        _OWNERS[bench] = (self, os.getpid())
        return bench

    async def run(self, bench: Bench, work: Callable[[], T]) -> T:
        """Cancelling interrupts the bench, and takes until its runner is gone."""
        future = self._workers.threads.submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.shield(asyncio.to_thread(_stop, [(bench, future)]))
            raise

    def run_all(self, jobs: Iterable[tuple[Bench, Callable[[], T]]]) -> list[T]:
        """The results in order. Ctrl-C, or an error in one job, stops the others."""
        started: list[tuple[Bench, futures.Future[T]]] = []
        try:
            started.extend((bench, self._workers.threads.submit(work)) for bench, work in jobs)
            return [future.result() for _, future in started]
        finally:
            _stop(started)

    @property
    def _workers(self) -> _Workers:
        if not self._end.alive:
            raise RuntimeError("The pool is closed.")
        if os.getpid() not in self._by_process:
            judges = JudgePool(self.size, self._gpus or None)
            threads = futures.ThreadPoolExecutor(self.size, "kettle")
            self._by_process.setdefault(os.getpid(), _Workers(judges, threads))
        return self._by_process[os.getpid()]


# A bench that is in use keeps its judges from being dropped.
_OWNERS: weakref.WeakKeyDictionary[Bench, tuple[Benches, int]] = weakref.WeakKeyDictionary()


def _end_workers(by_process: Mapping[int, _Workers]) -> None:
    if workers := by_process.get(os.getpid()):
        workers.threads.shutdown(wait=False)
        workers.judges.close()


def _stop(jobs: Sequence[tuple[Bench, futures.Future[Any]]]) -> None:
    """An interrupt that comes just before its call starts is lost, so it is sent until it lands."""
    while jobs := [job for job in jobs if not (job[1].cancel() or job[1].done())]:
        for bench, _ in jobs:
            bench.interrupt()
        futures.wait([future for _, future in jobs], _INSIST_S)
