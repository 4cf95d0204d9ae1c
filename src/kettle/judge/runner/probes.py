"""The commands that a runner serves for a profile."""

from kettle.judge.messages import Call
from kettle.judge.runner.session import Session
from kettle.judge.runner.work import count_work
from kettle.judge.step import leaves_of
from kettle.record.profile import Draw, Work


class ProbingSession(Session):
    def work(self, call: Call) -> Work:
        step = self._bind(call)
        return count_work(lambda: leaves_of(step(), self._target.device), step.sources())

    def count_launches(self, call: Call) -> int:
        return self._target.count_launches(self._bind(call))

    def energy(self, call: Call) -> Draw | None:
        return self._target.draw(self._bind(call).again)
