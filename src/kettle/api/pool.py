"""`kettle.check`, and the pool of warm judges behind it."""

import asyncio
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self, Unpack

from kettle.api.benches import Bench, Benches
from kettle.api.inputs import Given, Options, read_options, resolve_candidate, resolve_problem
from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError, verdict_of
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.stopping import Interrupted

_Job = tuple[Bench, Callable[[], Verdict]]


class Pool:
    """Judges that stay warm between calls, on this machine or behind `kettle serve`.

    `size` candidates are judged at once: by default one for each GPU, or eight with `remote`.
    `gpus` are entries for CUDA_VISIBLE_DEVICES. `token` is KETTLE_TOKEN unless given.
    """

    def __init__(
        self,
        size: int | None = None,
        *,
        gpus: Sequence[int | str] | None = None,
        remote: str | None = None,
        token: str | None = None,
    ) -> None:
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise ValueError(f"size must be a whole number from 1 up, not {size!r}.")
        if gpus is not None and (remote is not None or isinstance(gpus, str | int) or not gpus):
            raise ValueError("gpus must be a list such as [0, 1], and is for a local pool only.")
        if not (isinstance(remote, str | None) and isinstance(token, str | None)):
            raise TypeError("remote, which is a URL, and token must each be a str.")
        self._is_remote = remote is not None
        self._copy = functools.partial(type(self), size, gpus=gpus, remote=remote, token=token)
        try:
            self.benches = Benches(size, gpus, remote, token)
        except StatusError as refusal:
            raise ValueError(str(refusal)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], "Pool"], tuple[()]]:
        """A copy in another process starts judges of its own."""
        return self._copy, ()

    @property
    def size(self) -> int:
        return self.benches.size

    def close(self) -> None:
        """Stop the checks in flight, and end every process of the pool."""
        self.benches.close()

    def check(self, problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
        """Judge one candidate, as soon as a judge is free."""
        job = self._job(problem, candidate, options)
        return job if isinstance(job, Verdict) else job[1]()

    async def acheck(self, problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
        """As `check`. Cancelling it kills the candidate and frees its judge."""
        job = await asyncio.to_thread(self._job, problem, candidate, options)
        return job if isinstance(job, Verdict) else await self.benches.run(*job)

    def check_many(
        self, pairs: Iterable[tuple[Given, Given]], **options: Unpack[Options]
    ) -> list[Verdict]:
        """Judge pairs of a problem and a candidate, `size` at once. The verdicts keep the order."""
        jobs = [self._job(problem, candidate, options) for problem, candidate in pairs]
        judged = iter(self.benches.run_all(job for job in jobs if not isinstance(job, Verdict)))
        return [job if isinstance(job, Verdict) else next(judged) for job in jobs]

    def _job(self, problem: Given, candidate: Given, options: Options) -> _Job | Verdict:
        """A file that cannot be read has its verdict at once."""
        judge, timing = read_options(options)
        try:
            source, code = resolve_problem(problem), resolve_candidate(candidate, self._is_remote)
        except StatusError as refusal:
            return verdict_of(refusal)
        bench = self.benches.open(source, judge)
        return bench, functools.partial(_judge, bench, code, timing)


def _judge(bench: Bench, candidate: Candidate, timing: bool) -> Verdict:
    try:
        return bench.check(candidate, timing)
    except Interrupted:
        return Verdict(status=Status.NOT_JUDGED, message="The pool was closed during the check.")


_SHARED = Pool(size=1)


def check(problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
    """Judge a candidate as `kettle check` does. The judge stays warm for the next call.

    A `str` with a line break is source text, and any other is a path or a problem's name.
    Wrap text that a model wrote in `kettle.Source`, which is never taken for a path.
    """
    return _SHARED.check(problem, candidate, **options)


async def acheck(problem: Given, candidate: Given, **options: Unpack[Options]) -> Verdict:
    """As `check`. Cancelling it kills the candidate and frees the judge."""
    return await _SHARED.acheck(problem, candidate, **options)
