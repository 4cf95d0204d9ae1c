import io
import json

import pytest
from rich.console import Console

from kettle.executor.base import Executor
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.sweep import executors
from kettle.sweep.launch import run_sweep
from kettle.sweep.progress import SweepProgress
from kettle.tools.requests import CallReply, TaskRequest
from tests.support.episodes import TASK, WordBench
from tests.support.server import ScriptedServer
from tests.support.wire import Say, call


def two_turns(request):
    first = all(message["role"] != "assistant" for message in request.body["messages"])
    tool, word = ("compile_kernel", "built") if first else ("submit_kernel", "correct 2")
    return Say(calls=[call(tool, word)])


class Site:
    """A sweep in this process, with a real server and a judge that reads a verdict off a word."""

    def __init__(self, root, server):
        self.root, self.server, self.folder = root, server, RunFolder(root / "out")
        self.config = root / "sweep.toml"
        self.jobs = []
        self.meddle = lambda job: None
        self.output = io.StringIO()

    def write(self, top="", problems=1, **models):
        """Each keyword is a model's name, with the lines of its table."""
        names = [f"p{number}.py" for number in range(problems)]
        for name in names:
            if not (self.root / name).exists():
                (self.root / name).write_text(f"# {name}\n")
        tables = (
            f'[[models]]\nmodel = "chat/{name}"\nbase_url = "{self.server.url}"\n{lines}\n'
            for name, lines in (models or {"m": ""}).items()
        )
        head = f'problems = {json.dumps(names)}\njudge.target = "cpu"\n{top}\n'
        self.config.write_text(head + "".join(tables))

    def run(self):
        self.output = io.StringIO()
        progress = SweepProgress(Console(file=self.output))
        return run_sweep(self.config, self.folder, progress, lambda *_: WordExecutor(self))

    @property
    def said(self):
        return self.output.getvalue()

    def episodes(self):
        return [read_episode(log) for log in self.folder.logs()]


class WordExecutor(Executor):
    def __init__(self, site):
        super().__init__(1)
        self._site = site

    def describe(self):
        return "Judges: words."

    def _execute(self, job):
        self._site.jobs.append(job)
        if isinstance(reply := self._site.meddle(job), StatusError):
            raise reply
        if reply:
            return reply
        if isinstance(job, TaskRequest):
            known = {"problem": job.name, "source": job.problem}
            return TASK.model_copy(update=known | {"precision": job.options.precision})
        return CallReply(result=WordBench().call(job.tool, job.arguments), seconds=0)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(executors, "RETRY_WAITS_S", (0, 0))
    with ScriptedServer(rule=two_turns) as server:
        yield Site(tmp_path, server)
