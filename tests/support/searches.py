"""A search as a real process, against a scripted model that edits a real C++ kernel."""

import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter

from kettle.record.folder import RunFolder
from kettle.search.history import History
from kettle.search.store import read_steps
from tests.api.tiny import PROBLEM, candidate
from tests.support.server import ScriptedServer
from tests.support.sweeps import kill, wait_for
from tests.support.wire import Say

# The wait is an argument, so that one build serves every kernel. FACTOR makes it right or wrong.
KERNEL = candidate(
    "extension.twice(x, WAIT_US, FACTOR)",
    top='''
from torch.utils.cpp_extension import load_inline

WAIT_US, FACTOR = 9000, 2  # reply 0
SOURCE = """
#include <unistd.h>
torch::Tensor twice(torch::Tensor input, int64_t wait_us, int64_t factor) {
    usleep(wait_us);
    auto x = input.contiguous();
    auto y = torch::empty_like(x);
    const float* in = x.data_ptr<float>();
    float* out = y.data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); ++i) out[i] = factor * in[i];
    return y;
}
"""
extension = load_inline(name="twice", cpp_sources=SOURCE, functions=["twice"])
''',
)
BUILT_ANEW = KERNEL.replace("=SOURCE,", '=SOURCE.replace("(wait_us)", f"({WAIT_US})"),')
MODEL = '[[models]]\nmodel = "chat/{}"\nbase_url = "{}"\nprices = {{ input = 1, output = 2 }}\n'
_LINE = re.compile(r"WAIT_US, FACTOR = (\d+), \d  # reply \d+")


class SearchTrial:
    """Each reply changes one line, and numbers it. One in five is the fastest, and wrong."""

    def __init__(self, root, evaluations, think_s=0.0, flags=(), builds=False):
        self.root, self.evaluations, self.folder = root, evaluations, RunFolder(root / "out")
        self.server = ScriptedServer(rule=self._answer)
        self.thinking = []
        """The start and the end of each model call."""
        self.started = []
        """When each process was started."""
        self._think_s, self._flags, self._starts = think_s, flags, []
        self._numbers = iter(range(1, 10**6))
        (root / "problem.py").write_text(PROBLEM)
        (root / "start.py").write_text(BUILT_ANEW if builds else KERNEL)
        (root / "models.toml").write_text("".join(MODEL.format(m, self.server.url) for m in "ab"))

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *details):
        for process, _ in self._starts:
            process.kill()
            process.wait()
        self.server.__exit__(*details)

    def _answer(self, request):
        started_s, number = time.time(), next(self._numbers)
        chance = random.Random(number)
        time.sleep(chance.uniform(0, 2 * self._think_s))
        *_, last = _LINE.finditer(json.dumps(request.body["messages"]))
        wait_us, factor = round((int(last[1]) or 9000) * chance.uniform(0.85, 1.05)), 2
        if number % 5 == 0:
            wait_us, factor = 0, 3
        new = f"WAIT_US, FACTOR = {wait_us}, {factor}  # reply {number}"
        arguments = {"edits": [{"old": last[0], "new": new}], "note": f"Wait {wait_us} µs."}
        self.thinking.append((started_s, time.time()))
        return Say(calls=[("edit_kernel", json.dumps(arguments))])

    def start(self):
        command = [sys.executable, "-m", "kettle", "optimize", "problem.py", "--start", "start.py"]
        command += ["--models", "models.toml", "--out", "out", "--target", "cpu", "--json"]
        command += ["--max-evaluations", str(self.evaluations), "--patience", "1000", *self._flags]
        before, number = self.replies(), len(self._starts)
        self.started.append(time.time())
        environment = {k: v for k, v in os.environ.items() if k != "OPENAI_API_KEY"}
        with (self.root / f"{number}.txt").open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=self.root,
                env=environment | {"no_proxy": "127.0.0.1"},
                stdout=subprocess.DEVNULL,
                stderr=output,
            )
        self._starts.append((process, before))
        return process

    def kill_after(self, requests, delay_s):
        goal = len(self.server.requests) + requests
        process = self.start()
        wait_for(lambda: len(self.server.requests) >= goal, process)
        time.sleep(delay_s)
        assert process.poll() is None, "the search ended before it could be killed"
        kill(process)

    def finish(self):
        number = len(self._starts)
        assert self.start().wait(3000) == 0, (self.root / f"{number}.txt").read_text()
        return json.loads((self.folder.root / "result.json").read_text())

    def replies(self):
        steps = [each for each in read_steps(self.folder) if each.header.step.model]
        return {(each.name, turn.number): turn.reply for each in steps for turn in each.turns}

    def check(self):
        """Each kernel was judged once, and each reply that reached the log is still there."""
        steps = [each for each in read_steps(self.folder) if each.header.step.kind != "final"]
        history, replies = History("latency", steps), self.replies()
        counts = Counter(each.kernel.name for each in history.evaluations)
        assert (len(counts), set(counts.values())) == (self.evaluations, {1})
        assert len(replies) == self.evaluations - 1
        assert all(before.items() <= replies.items() for _, before in self._starts)
        assert all(
            each.is_correct == (", 3  #" not in each.code) for each in history.kernels.values()
        )
        return history
