"""`kettle.check`, and the pool of warm judges behind it."""

import asyncio
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Self, Unpack

from kettle.api.inputs import Given, Options, read_options, resolve_candidate, resolve_problem
from kettle.executor.base import Executor
from kettle.executor.choice import Remote, open_executor
from kettle.executor.local import LocalExecutor
from kettle.judge.options import JudgeOptions
from kettle.record.errors import StatusError, verdict_of
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.stopping import Interrupted
from kettle.tools.workbench import Workbench


class Pool:
    """Judges that stay warm between calls, on this machine, behind `kettle serve` or on Dask.

    `size` candidates are judged at once: by default up to eight for each GPU or server.
    `gpus` are entries for CUDA_VISIBLE_DEVICES. `token` is KETTLE_TOKEN unless given.
    `scheduler` is the address of a Dask scheduler.
    """

    def __init__(
        self,
        size: int | None = None,
        *,
        gpus: Sequence[int | str] | None = None,
        remote: Remote = None,
        token: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise ValueError(f"size must be a whole number from 1 up, not {size!r}.")
        if gpus is not None and (isinstance(gpus, str | int) or not gpus):
            raise ValueError("gpus must be a list such as [0, 1].")
        if sum(each is not None for each in (gpus, remote, scheduler)) > 1:
            raise ValueError("Give at most one of gpus, remote and scheduler.")
        urls = remote if isinstance(remote, Sequence) else [] if remote is None else [remote]
        if not all(isinstance(each, str) for each in (*urls, token or "", scheduler or "")):
            raise TypeError("token and scheduler must each be a str, and remote a URL or a list.")
        self._copy = functools.partial(
            type(self), size, gpus=gpus, remote=remote, token=token, scheduler=scheduler
        )
        self.executor: Executor
        try:
            if scheduler is not None:
                from kettle.executor.dask import DaskExecutor

                self.executor = DaskExecutor(scheduler, size)
            elif remote is not None:
                self.executor = open_executor(size, remote, token)
            else:
                self.executor = LocalExecutor(size, gpus)
        except StatusError as error:
            raise ValueError(str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], "Pool"], tuple[()]]:
        """A copy in another process starts judges of its own."""
        return self._copy, ()

    @property
    def size(self) -> int:
        return self.executor.size

    def close(self) -> None:
        """Stop the checks in flight, and end every process of the pool."""
        self.executor.close()

    def check(self, problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
        """Judge one candidate, as soon as a judge is free."""
        return self._job(problem, candidate, options)()

    async def acheck(self, problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
        """As `check`. Cancelling it kills the candidate and frees its judge."""
        job = await asyncio.to_thread(self._job, problem, candidate, options)
        return await self.executor.run(job)

    def check_many(
        self, pairs: Iterable[tuple[Given, Given]], **options: Unpack[Options]
    ) -> list[Verdict]:
        """Judge pairs of a problem and a candidate, `size` at once. The verdicts keep the order."""
        jobs = [self._job(problem, candidate, options) for problem, candidate in pairs]
        return list(self.executor.map(operator.call, jobs))

    def _job(self, problem: Given, candidate: Given, options: Options) -> Callable[[], Verdict]:
        return check_job(self.executor, problem, candidate, *read_options(options))


def check_job(
    executor: Executor, problem: Given, candidate: Given, options: JudgeOptions, timing: bool
) -> Callable[[], Verdict]:
    """The files are read at once. One that cannot be read needs no judge."""
    travels = not isinstance(executor, LocalExecutor)
    try:
        source, code = resolve_problem(problem), resolve_candidate(candidate, travels)
    except StatusError as error:
        return functools.partial(verdict_of, error)
    bench = Workbench(source, options, executor)

    def judge() -> Verdict:
        try:
            return bench.check(code, timing)
        except Interrupted:
            message = "The pool was closed during the check."
            return Verdict(status=Status.NOT_JUDGED, message=message)

    return judge


_SHARED: dict[str, Pool] = {}


def shared_pool(size: int | None = None, gpu: str | None = None, remote: Remote = None) -> Pool:
    """One for the whole process, so that a thousand callers do not start a thousand judges."""
    if (key := repr((size, gpu, remote))) not in _SHARED:
        _SHARED.setdefault(key, Pool(size, gpus=[gpu] if gpu else None, remote=remote))
    return _SHARED[key]


def choose_pool(pool: Pool | None, remote: Remote) -> Pool:
    if not isinstance(pool, Pool | None):
        raise TypeError("pool must be a kettle.Pool. A server's URL goes in remote=.")
    if pool is not None and remote is not None:
        raise ValueError("Give pool or remote, not both: Pool(remote=URL) is a remote pool.")
    return pool or shared_pool(remote=remote)


def check(problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
    """Judge a candidate as `kettle check` does. The judge stays warm for the next call.

    A `str` with a line break is source text, and any other is a path or a problem's name.
    Wrap text that a model wrote in `kettle.Source`, which is never taken for a path.
    """
    return shared_pool(1).check(problem, candidate, **options)


async def acheck(problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
    """As `check`. Cancelling it kills the candidate and frees the judge."""
    return await shared_pool(1).acheck(problem, candidate, **options)
