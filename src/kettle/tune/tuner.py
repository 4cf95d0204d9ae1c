"""One tuning: a search on practice verdicts, then the winner beside the start on new seeds."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from kettle.judge.candidate import Candidate
from kettle.problems.sizes import derive_seed
from kettle.record.errors import StatusError
from kettle.record.units import format_us
from kettle.record.verdict import Status, Times, Verdict
from kettle.tune.gain import LOOKS, gain_of, is_settled
from kettle.tune.progress import Progress, SettingRecord
from kettle.tune.result import TriedSetting, Tuning, spell
from kettle.tune.search import proposals
from kettle.tune.space import Setting, Space

T = TypeVar("T")
Item = TypeVar("Item")

_FINALISTS, _FINALIST_TIMINGS, _FINALIST_MARGIN = 3, 3, 1.1
_MOST_FAULTS_IN_A_ROW = 3


class Measure(Protocol):
    def __call__(self, candidate: Candidate, seed: int, practice: bool) -> Verdict: ...


class Workers(Protocol):
    size: int

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]: ...


class Tuner:
    """Each step is skipped where `progress` has its outcome, which is all that resuming takes."""

    def __init__(
        self,
        space: Space,
        measure: Measure,
        progress: Progress,
        workers: Workers | None = None,
        on_step: Callable[[str], None] = lambda line: None,
    ) -> None:
        """`on_step` gets a line of text after each change of `progress`."""
        self._space = space
        self._measure = measure
        self._progress = progress
        self._workers = workers
        self._at_once = workers.size if workers else 1
        self._on_step = on_step
        self._records = {record.setting: record for record in progress.records}
        self._unjudged: dict[Setting, Verdict] = {}
        """Never stored, so that they are tried again on resuming."""
        self._faults_in_a_row = 0

    def run(self, budget: int) -> Tuning:
        """Raises StatusError where the problem or the machine is at fault."""
        if self._space.start not in self._records:
            self._take(self._space.start, _judged(self._practice(self._space.start)), "start")
        start = self._records[self._space.start]
        if not start.failure:
            self._search(budget)
        while not start.failure:
            winner = self._fastest()
            if start.failure:
                break
            if winner is start:
                verdict = _judged(self._final(start.setting, start, 0))
                if verdict.status.passed:
                    return self._result(verdict)
                self._take(start.setting, verdict, "final")
            elif self._compare(start, winner):
                gain = gain_of(_times(winner))
                result = self._result(winner.finals[-1][gain.is_real])
                values = self._space.values(winner.setting)
                kept = {"improved": True, "values": values} if gain.is_real else {}
                return result.model_copy(update={"winner": values, "gain": gain, **kept})
        return self._result(start.failure)

    def _search(self, budget: int) -> None:
        space = self._space
        while (tried := len(self._records) + len(self._unjudged)) < budget:
            times_us = {setting: record.time_us for setting, record in self._records.items()}
            times_us |= dict.fromkeys(self._unjudged, math.inf)
            proposed = proposals(space.shape, times_us, space.allows)
            if not (batch := list(itertools.islice(proposed, min(self._at_once, budget - tried)))):
                return
            labels = (f"{number}/{budget}" for number in itertools.count(tried + 1))
            for each, verdict in zip(batch, self._each(self._practice, batch), strict=True):
                self._take(each, verdict, next(labels))

    def _fastest(self) -> SettingRecord:
        """A quick timing is noisy, so those that are close to the fastest are timed again."""
        ranked = sorted(self._records.values(), key=lambda record: record.time_us)
        limit_us = _FINALIST_MARGIN * ranked[0].time_us
        close = [record for record in ranked[:_FINALISTS] if record.time_us <= limit_us]
        for timings in range(1, _FINALIST_TIMINGS if len(close) > 1 else 0):
            again = [r.setting for r in close if len(r.times_us) <= timings and not r.failure]
            for each, verdict in zip(again, self._each(self._practice, again), strict=True):
                self._take(each, verdict, "again")
        return min(ranked, key=lambda record: record.time_us)

    def _compare(self, start: SettingRecord, winner: SettingRecord) -> bool:
        """False if either of the two fails."""

        def pair(number: int) -> tuple[Verdict, Verdict]:
            # Whoever goes second finds the device warmer, so the order turns round.
            order = (start.setting, winner.setting)[:: -1 if number % 2 else 1]
            verdicts = {each: _judged(self._final(each, winner, number)) for each in order}
            return verdicts[start.setting], verdicts[winner.setting]

        for look in LOOKS:
            for verdicts in self._each(pair, range(len(winner.finals), look)):
                for record, verdict in zip((start, winner), verdicts, strict=True):
                    if not verdict.status.passed:
                        self._take(record.setting, verdict, "final")
                        return False
                before, after = (format_us(_timed(each).median_us) for each in verdicts)
                winner.finals.append(verdicts)
                values = spell(self._space.values(winner.setting))
                self._on_step(f"[final] {values}: {after}, against the start's {before}")
            if len(winner.finals) == look and is_settled(_times(winner)):
                break
        return True

    def _take(self, setting: Setting, verdict: Verdict, label: str) -> None:
        if verdict.status.is_judged:
            self._faults_in_a_row = 0
            record = self._records.get(setting) or SettingRecord(setting=setting)
            if verdict.status.passed:
                record.times_us.append(_timed(verdict).median_us)
            else:
                record.failure = verdict
            self._records[setting] = record
            self._progress.records = list(self._records.values())
        else:
            self._faults_in_a_row += 1
            if (
                self._faults_in_a_row >= _MOST_FAULTS_IN_A_ROW
                or verdict.status is Status.BAD_PROBLEM
            ):
                raise StatusError(verdict.status, verdict.message)
            if setting not in self._records:
                self._unjudged[setting] = verdict
        median_us = verdict.timing.candidate.median_us if verdict.timing else None
        self._on_step(f"[{label}] {self._tried(setting, median_us, verdict)}")

    def _each(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        return self._workers.map(work, items) if self._workers else map(work, items)

    def _practice(self, setting: Setting) -> Verdict:
        return self._verdict(setting, derive_seed(self._progress.seed, "tuning"), True)

    def _final(self, setting: Setting, winner: SettingRecord, number: int) -> Verdict:
        seed = derive_seed(self._progress.seed, "tuned", winner.setting, number)
        return self._verdict(setting, seed, False)

    def _verdict(self, setting: Setting, seed: int, practice: bool) -> Verdict:
        candidate = self._space.candidate(setting)
        verdict = self._measure(candidate, seed, practice)
        if verdict.status is Status.NOT_JUDGED:
            return self._measure(candidate, seed, practice)
        return verdict

    def _tried(
        self, setting: Setting, time_us: float | None, fault: Verdict | None
    ) -> TriedSetting:
        values = self._space.values(setting)
        if fault and not fault.status.passed:
            return TriedSetting(values=values, status=fault.status, message=fault.message)
        return TriedSetting(values=values, status=Status.CORRECT, median_us=time_us)

    def _result(self, verdict: Verdict) -> Tuning:
        tried = [self._tried(r.setting, r.time_us, r.failure) for r in self._records.values()]
        tried += [self._tried(setting, None, fault) for setting, fault in self._unjudged.items()]
        start = self._space.values(self._space.start)
        return Tuning(
            status=verdict.status,
            start=start,
            values=start,
            verdict=verdict,
            grid=math.prod(self._space.shape),
            tried=tried,
        )


def _judged(verdict: Verdict) -> Verdict:
    if not verdict.status.is_judged:
        raise StatusError(verdict.status, verdict.message)
    return verdict


def _timed(verdict: Verdict) -> Times:
    if verdict.timing is None:
        message = " ".join(["The candidate cannot be timed here.", *verdict.warnings])
        raise StatusError(Status.NOT_JUDGED, message)
    return verdict.timing.candidate


def _times(record: SettingRecord) -> list[tuple[Times, Times]]:
    return [(_timed(start), _timed(other)) for start, other in record.finals]
