"""Judges on the workers of a Dask cluster. Only requests go there: no key and no log."""

import asyncio
import contextlib
import functools
import os
import secrets
import threading
from collections.abc import Callable
from typing import Any

from kettle import __version__
from kettle.executor.base import REMOTE_SIZE, Executor, PerProcess
from kettle.executor.request import R, Request
from kettle.judge.pool import JudgePool
from kettle.record.errors import StatusError, missing_extra, usage_error
from kettle.record.verdict import Status
from kettle.sandbox.environment import withheld
from kettle.sandbox.stopping import check_for_stop, result_of
from kettle.targets.devices import visible_gpus

try:
    import dask.config
    import distributed
except ImportError:
    raise missing_extra("Dask", "dask") from None

_RESOURCE = "GPU"
_CONNECT_S = 20
_ANCHORED_EPISODES = 4096


class WorkerJudges(distributed.WorkerPlugin):
    """A pool of warm judges on each worker, those that join later too."""

    def __init__(self, calls_per_gpu: int) -> None:
        self.calls_per_gpu = calls_per_gpu

    def setup(self, worker: distributed.Worker) -> None:
        if worker.nanny:
            # It sets OMP_NUM_THREADS=1, which would slow a timed reference and flatter a kernel.
            given = dask.config.get("distributed.nanny.pre-spawn-environ")
            withheld.update(name for name in given if os.getenv(name) == str(given[name]))
        gpus = visible_gpus()[: int(worker.state.total_resources.get(_RESOURCE, 0))]
        threads = worker.state.nthreads
        self.pool = JudgePool(min(threads, len(gpus) * self.calls_per_gpu or threads), gpus)

    async def teardown(self, worker: distributed.Worker) -> None:
        await asyncio.to_thread(self.pool.close)


def judge_request(plugin: str, release: str, request: Request[R], _anchor: None) -> R | StatusError:
    """An error is returned, since Dask would log one that is raised as its own failure."""
    if release != __version__:
        raise RuntimeError(f"it has kettle {__version__}, and the client has {release}")
    judges = distributed.get_worker().plugins[plugin]
    assert isinstance(judges, WorkerJudges)
    try:
        return request.run(judges.pool)
    except StatusError as error:
        return error


def anchor() -> None:
    """An episode's requests all depend on one of these, so Dask keeps them where its builds are."""


class _Connection:
    """A Dask client with our judges on its workers. One that was lost is made again."""

    def __init__(self, address: str, name: str | None, calls_per_gpu: int) -> None:
        self.plugin = name or f"kettle-{secrets.token_hex(8)}"
        self.anchor = functools.lru_cache(_ANCHORED_EPISODES)(self._new_anchor)
        self._address = address
        self._calls_per_gpu = calls_per_gpu
        self._client: Any = None
        self._lock = threading.Lock()

    def client(self) -> Any:
        with self._lock:
            check_for_stop()
            if self._client is None or _is_lost(self._client):
                self._client = self._connect()
                self.anchor.cache_clear()
            return self._client

    def close(self) -> None:
        with self._lock, contextlib.suppress(Exception), self._client as client:
            if client.status == "running":
                client.unregister_worker_plugin(self.plugin)

    def _new_anchor(self, _episode: str | None, share: float) -> Any:
        return self._client.submit(anchor, resources=_needs(share), pure=False)

    def _connect(self) -> Any:
        untyped: Callable[..., Any] = distributed.Client
        try:
            client = untyped(self._address, timeout=_CONNECT_S, set_as_default=False)
        except ValueError as error:
            message = f"The scheduler is not an address such as tcp://10.0.0.5:8786: {error}."
            raise usage_error(message) from None
        except OSError:
            message = f"The Dask scheduler at {self._address} does not answer."
            raise StatusError(Status.NOT_JUDGED, message) from None
        try:
            client.register_plugin(WorkerJudges(self._calls_per_gpu), name=self.plugin)
        except Exception as error:
            client.close()
            message = f"The Dask workers cannot start judges ({error}); install kettle on each."
            raise StatusError(Status.NOT_JUDGED, message) from None
        return client


class DaskExecutor(Executor):
    def __init__(
        self,
        address: str,
        size: int | None = None,
        calls_per_gpu: int = 8,
        name: str | None = None,
        on_lost: Callable[[str], None] = lambda _reason: None,
    ) -> None:
        """An executor ends the judges that a killed one of the same `name` has left running."""
        super().__init__(size or REMOTE_SIZE)
        # A binary fraction, so that the shares add up to a whole GPU exactly.
        self._gpu_share = 1024 // calls_per_gpu / 1024
        self._on_lost = on_lost
        start = functools.partial(_Connection, address, name, calls_per_gpu)
        self._connection = PerProcess(start, _Connection.close)

    def close(self) -> None:
        super().close()
        self._connection.close()

    def describe(self) -> str:
        workers, gpus = _capacity(self._connection.get().client())
        if not gpus:
            advice = f"Work on the cuda target waits for one with --resources {_RESOURCE}=N."
            return f"Dask workers: {workers}, with no GPU. {advice}"
        return f"Dask workers: {workers}, with GPUs: {gpus:g}."

    def _execute(self, request: Request[R]) -> R:
        connection, target = self._connection.get(), request.options.target
        client, request = connection.client(), request.packed(may_share_files=True)
        try:
            on_gpu = target == "cuda" or (target == "auto" and _capacity(client)[1] > 0)
            share = self._gpu_share if on_gpu else 0
            held = connection.anchor(request.episode, share)
            arguments = (connection.plugin, __version__, request, held)
            future = client.submit(judge_request, *arguments, resources=_needs(share), pure=False)
            reply: R | StatusError = result_of(future)
        except Exception as error:
            check_for_stop()
            if _is_lost(client):
                self._on_lost("The connection to the Dask scheduler is lost.")
            connection.anchor.cache_clear()
            message = f"A Dask worker failed ({type(error).__name__}: {error})."
            raise StatusError(Status.NOT_JUDGED, message) from None
        if isinstance(reply, StatusError):
            raise reply
        return reply


def _needs(gpu_share: float) -> dict[str, float] | None:
    return {_RESOURCE: gpu_share} if gpu_share else None


def _is_lost(client: Any) -> bool:
    return client.status in ("closing", "closed")


def _capacity(client: Any) -> tuple[int, float]:
    """The number of workers, and of their GPUs."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return len(workers), sum(worker["resources"].get(_RESOURCE, 0) for worker in workers)
