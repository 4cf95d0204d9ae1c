"""Judges on the workers of a Dask cluster. Only jobs go there: no key, no log and no file."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import distributed

import kettle
from kettle.judge.pool import JudgePool, visible_gpus
from kettle.record.errors import StatusError
from kettle.record.verdict import Status, TargetName
from kettle.sandbox.stopping import check_for_stop, stoppable
from kettle.sweep.brake import Brake
from kettle.sweep.config import MachinesTable
from kettle.sweep.judges import Answer, Desk, Job, Judges, serve

_RESOURCE = "GPU"
_CONNECT_S = 20
_WATCH_S = 0.1


class WorkerJudges(distributed.WorkerPlugin):
    """A pool of warm judges on each worker, those that join later too."""

    def __init__(self, calls_per_gpu: int) -> None:
        self.calls_per_gpu = calls_per_gpu

    def setup(self, worker: distributed.Worker) -> None:
        gpus = visible_gpus()[: int(worker.state.total_resources.get(_RESOURCE, 0))]
        threads = worker.state.nthreads
        self.stop = threading.Event()
        self.pool = JudgePool(min(threads, len(gpus) * self.calls_per_gpu or threads), gpus)

    async def teardown(self, worker: distributed.Worker) -> None:
        self.stop.set()
        await asyncio.to_thread(self.pool.close)


def judge_job(plugin: str, release: str, job: Job, _anchor: None) -> Answer:
    if release != kettle.__version__:
        raise RuntimeError(f"it has kettle {kettle.__version__}, and the sweep has {release}")
    judges = distributed.get_worker().plugins[plugin]
    assert isinstance(judges, WorkerJudges)
    with stoppable(judges.stop):
        return serve(job, judges.pool)


def anchor() -> None:
    """An episode's jobs all depend on one of these, so Dask keeps them where its builds are."""


@contextlib.contextmanager
def cluster_judges(
    machines: MachinesTable, target: TargetName, name: str, brake: Brake, say: Callable[[str], None]
) -> Iterator[Judges]:
    """`name` is the same when a sweep is resumed, which ends what a killed one left running."""
    # A binary fraction, so that the shares add up to a whole GPU exactly.
    needs = {_RESOURCE: 1024 // machines.calls_per_gpu / 1024} if target == "cuda" else None
    with _connect(str(machines.scheduler)) as client:
        submit = functools.partial(client.submit, resources=needs, pure=False)

        def open_desk() -> Desk:
            held = functools.cache(lambda: submit(anchor))

            def desk(job: Job) -> Answer:
                try:
                    return _result(submit(judge_job, name, kettle.__version__, job, held()))
                except Exception as error:
                    check_for_stop()
                    if client.status in ("closing", "closed"):
                        brake.pull("The connection to the Dask scheduler is lost.")
                    held.cache_clear()
                    cause = f"{type(error).__name__}: {error}"
                    return Answer(refusal=(Status.NOT_JUDGED, f"A Dask worker failed ({cause})."))

            return desk

        try:
            client.register_plugin(WorkerJudges(machines.calls_per_gpu), name=name)
        except Exception as error:
            message = f"The Dask workers cannot start judges ({error}); install kettle on each."
            raise StatusError(Status.NOT_JUDGED, message) from None
        say(_describe(client, needs is not None))
        try:
            yield open_desk
        finally:
            with contextlib.suppress(Exception):
                if client.status == "running":
                    client.unregister_worker_plugin(name)


def _connect(address: str) -> Any:
    untyped: Callable[..., Any] = distributed.Client
    try:
        return untyped(address, timeout=_CONNECT_S, set_as_default=False)
    except ValueError as error:
        message = f"machines.scheduler is not an address such as tcp://10.0.0.5:8786: {error}."
        raise StatusError(Status.BAD_PROBLEM, message) from None
    except OSError:
        message = f"The Dask scheduler at {address} does not answer."
        raise StatusError(Status.NOT_JUDGED, message) from None


def _describe(client: Any, needs_gpus: bool) -> str:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    gpus = sum(worker["resources"].get(_RESOURCE, 0) for worker in workers)
    if needs_gpus and not gpus:
        return f"Waiting for a Dask worker that was started with --resources {_RESOURCE}=N."
    if not workers:
        return "Waiting for a Dask worker."
    return f"Dask workers: {len(workers)}" + (f", with GPUs: {gpus:g}." if needs_gpus else ".")


def _result(future: Any) -> Answer:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not (done.wait(_WATCH_S) or future.done()):
        check_for_stop()
    answer: Answer = future.result()
    return answer
