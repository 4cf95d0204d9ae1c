"""One tuning: a search on screenings, then the winner's whole verdict and its gain."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kettle.executor.in_flight import InFlight
from kettle.judge.candidate import Candidate
from kettle.problems.sizes import derive_seed
from kettle.record.errors import StatusError
from kettle.record.screening import Screening
from kettle.record.units import format_us
from kettle.record.verdict import Clock, Status, Verdict
from kettle.tune.gain import LOOKS, Gain, allowance, gain_of, is_settled, sample_us
from kettle.tune.progress import SettingRecord
from kettle.tune.result import TriedSetting, Tuning, spell
from kettle.tune.search import SettingChooser
from kettle.tune.space import Setting, Space

_FINALISTS, _FINALIST_SAMPLES = 3, 3
# Under a few milliseconds, two calls are too noisy to drop a setting by, and more cost nothing.
_SLOW_FACTOR, _LEAST_SLOW_US = 1.5, 2000
_MOST_FAULTS_IN_A_ROW = 3

Screenings = dict[Setting, Screening]


class TuningJudge(Protocol):
    def screen(self, candidate: Candidate, seed: int, slow_us: float | None) -> Screening: ...
    def measure(self, candidate: Candidate, seed: int) -> Verdict: ...


@dataclass(frozen=True)
class TuningOptions:
    budget: int | None = None
    """The most settings to try. By default it follows from their number, up to `most`."""
    most: int = 100
    jobs: int = 1
    clock: Clock | None = None
    """By default the device's, where there is one."""
    on_step: Callable[[str], None] = lambda line: None
    """It gets a line of text after each change of the records."""


class Tuner:
    """Each step is skipped where `records` has its outcome, which is all that resuming takes."""

    def __init__(
        self,
        space: Space,
        judge: TuningJudge,
        seed: int,
        records: list[SettingRecord],
        options: TuningOptions,
    ) -> None:
        self._space = space
        self._judge = judge
        self._seed = seed
        self._stored = records
        self._options = options
        self._records = {record.setting: record for record in records}
        self._chooser = SettingChooser(space.shape, space.allows)
        self._budget = options.budget or min(self._chooser.usual_budget, options.most)
        self._unjudged: dict[Setting, Verdict] = {}
        """Never stored, so that they are tried again on resuming."""
        self._faults_in_a_row = 0

    def run(self) -> Tuning:
        """Raises StatusError where the problem or the machine is at fault."""
        self._search()
        start = self._records[self._space.start]
        while not start.failure:
            winner = self._fastest()
            if start.failure:
                break
            if winner is not start:
                self._confirm(start, winner)
            if start.failure:
                break
            gain = None if winner is start or winner.failure else self._gain(winner)
            if gain and gain.is_real and not self._costs_latency(winner):
                return self._result(winner, winner, gain)
            # Where the winner is wrong, so may the start be, and with it every setting.
            if not start.verdict:
                self._take_verdict(start, self._verdict(start.setting))
            if not (start.failure or winner.failure):
                return self._result(start, winner, gain)
        return self._result(start, start, None)

    @property
    def _clock(self) -> Clock:
        start = self._records.get(self._space.start)
        if not (start and start.samples) or self._options.clock == "latency":
            return "latency"
        return "device" if all(each.device_us for each in start.samples[0]) else "latency"

    def _search(self) -> None:
        start = self._space.start
        with InFlight[Setting, Screening](self._options.jobs) as flight:
            while not (start in self._records and self._records[start].failure):
                while flight.has_room and (setting := self._next(flight.keys)):
                    slow_us = None if setting == start else self._slow_us()
                    flight.start(setting, functools.partial(self._screen, setting, 0, slow_us))
                if not flight.keys:
                    return
                setting, screening = flight.finished()
                number = len(self._records) + len(self._unjudged) + 1
                most = min(self._budget, max(self._chooser.allowed, number))
                label = "start" if setting == start else f"{number}/{most}"
                self._take(setting, _judged(screening) if setting == start else screening, label)

    def _next(self, pending: list[Setting]) -> Setting | None:
        times_us = {each: record.time_us(self._clock) for each, record in self._records.items()}
        times_us |= dict.fromkeys(self._unjudged, math.inf)
        if self._space.start not in (*times_us, *pending):
            return self._space.start
        has_more = len(times_us) + len(pending) < self._budget
        return self._chooser.next(times_us, pending) if has_more else None

    def _slow_us(self) -> float | None:
        sound = (r.samples[0] for r in self._records.values() if r.samples and not r.failure)
        longest = [max(times.median_us for times in sample) for sample in sound]
        return max(_SLOW_FACTOR * min(longest), _LEAST_SLOW_US) if longest else None

    def _fastest(self) -> SettingRecord:
        """Those that are within noise of the fastest are timed again."""
        clock = self._clock
        ranked = sorted(self._records.values(), key=lambda record: record.time_us(clock))
        best = ranked[0].samples[0]
        limit_us = allowance((best, best), clock) * ranked[0].time_us(clock)
        close = [record for record in ranked[:_FINALISTS] if record.time_us(clock) <= limit_us]
        work = [
            (record.setting, functools.partial(self._screen, record.setting, 0))
            for number in range(_FINALIST_SAMPLES if len(close) > 1 else 0)
            for record in close
            if number >= len(record.samples)
        ]
        with InFlight[Setting, Screening](self._options.jobs) as flight:
            for setting, screening in flight.each(work):
                self._take(setting, screening, "again")
        return min(ranked, key=lambda record: record.time_us(clock))

    def _confirm(self, start: SettingRecord, winner: SettingRecord) -> None:
        """The times that made it win are lucky ones, so its gain comes from new ones."""

        def pair(number: int) -> Screenings:
            # Whoever goes second finds the device warmer, so the order turns round.
            order = (start.setting, winner.setting)[:: -1 if number % 2 else 1]
            return {each: _judged(self._screen(each, number + 1)) for each in order}

        for look in LOOKS:
            work: list[tuple[int, Callable[[], Verdict | Screenings]]] = []
            if not winner.verdict:
                work.append((-1, functools.partial(self._verdict, winner.setting)))
            work += [(n, functools.partial(pair, n)) for n in range(look) if n not in winner.pairs]
            with InFlight[int, Verdict | Screenings](self._options.jobs) as flight:
                for number, outcome in flight.each(work):
                    if isinstance(outcome, Verdict):
                        self._take_verdict(winner, outcome)
                    else:
                        self._take_pair(winner, number, outcome)
                    if start.failure or winner.failure:
                        return
            if len(winner.pairs) == look and is_settled([*winner.pairs.values()], self._clock):
                return

    def _gain(self, winner: SettingRecord) -> Gain:
        return gain_of([*winner.pairs.values()], self._clock)

    def _costs_latency(self, winner: SettingRecord) -> bool:
        """A setting can save the device's time by giving the host more to do."""
        slower = gain_of([*winner.pairs.values()], "latency").interval[1] < 1
        return slower and self._options.clock != "device"

    def _screen(self, setting: Setting, draw: int, slow_us: float | None = None) -> Screening:
        given = self._space.candidate(setting), derive_seed(self._seed, "tuning", draw), slow_us
        screening = self._judge.screen(*given)
        faulty = screening.failure and screening.failure.status is Status.NOT_JUDGED
        return self._judge.screen(*given) if faulty else screening

    def _verdict(self, setting: Setting) -> Verdict:
        given = self._space.candidate(setting), derive_seed(self._seed, "tuned", setting)
        if (verdict := self._judge.measure(*given)).status is Status.NOT_JUDGED:
            verdict = self._judge.measure(*given)
        if not verdict.status.is_judged:
            raise StatusError(verdict.status, verdict.message)
        return verdict

    def _take(self, setting: Setting, screening: Screening, label: str) -> None:
        failure = screening.failure
        if failure and not failure.status.is_judged:
            self._faults_in_a_row += 1
            hopeless = self._faults_in_a_row >= _MOST_FAULTS_IN_A_ROW
            if hopeless or failure.status is Status.BAD_PROBLEM:
                raise StatusError(failure.status, failure.message)
            if setting not in self._records:
                self._unjudged[setting] = failure
        else:
            self._faults_in_a_row = 0
            if setting not in self._records:
                self._records[setting] = SettingRecord(setting=setting)
                self._stored.append(self._records[setting])
            record = self._records[setting]
            record.failure = record.failure or failure
            record.samples += [] if failure else [screening.times]
        time_us = None if failure else sample_us(screening.times, self._clock)
        self._options.on_step(f"[{label}] {self._tried(setting, time_us, failure)}")

    def _take_pair(self, winner: SettingRecord, number: int, pair: Screenings) -> None:
        for setting, screening in pair.items():
            if screening.failure:
                return self._take(setting, screening, "gain")
        winner.pairs[number] = (pair[self._space.start].times, pair[winner.setting].times)
        before, after = (format_us(sample_us(each, self._clock)) for each in winner.pairs[number])
        values = spell(self._space.values(winner.setting))
        return self._options.on_step(f"[gain] {values}: {after}, against the start's {before}")

    def _take_verdict(self, record: SettingRecord, verdict: Verdict) -> None:
        record.verdict = verdict
        record.failure = record.failure or (None if verdict.status.passed else verdict)
        values = spell(self._space.values(record.setting))
        self._options.on_step(f"[verdict] {values}: {verdict.status}")

    def _tried(
        self, setting: Setting, time_us: float | None, fault: Verdict | None
    ) -> TriedSetting:
        values = self._space.values(setting)
        if fault:
            return TriedSetting(values=values, status=fault.status, message=fault.message)
        return TriedSetting(values=values, median_us=time_us)

    def _result(self, kept: SettingRecord, winner: SettingRecord, gain: Gain | None) -> Tuning:
        space, clock, verdict = self._space, self._clock, kept.failure or kept.verdict
        assert verdict is not None
        tried = [self._tried(r.setting, r.time_us(clock), r.failure) for r in self._stored]
        tried += [self._tried(setting, None, fault) for setting, fault in self._unjudged.items()]
        return Tuning(
            status=verdict.status,
            improved=kept.setting != space.start,
            workload=space.workload,
            clock=clock,
            start=space.values(space.start),
            values=space.values(kept.setting),
            winner=space.values(winner.setting) if gain else None,
            gain=gain,
            verdict=verdict,
            grid=math.prod(space.shape),
            tried=tried,
        )


def _judged(screening: Screening) -> Screening:
    if (failure := screening.failure) and not failure.status.is_judged:
        raise StatusError(failure.status, failure.message)
    return screening
