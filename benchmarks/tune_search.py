"""The tuner's search beside Optuna's TPE and random choice, on recorded and made-up landscapes.

python benchmarks/tune_search.py [--landscapes 40]

The recorded ones are in tunable/, from benchmarks/tune.py. No kernel runs.
Optuna's column needs `pip install optuna`.
"""

import argparse
import collections
import functools
import importlib.util
import itertools
import json
import math
import random
import statistics
import time
from pathlib import Path

from kettle.tune.search import SettingChooser

SHAPES = ((4, 4, 3, 3), (5, 5, 4, 3, 2))
NOISE = 0.01


class Landscape:
    """A tilted bowl, with bumps and a corner that is ruled out. One setting in 20 fails."""

    def __init__(self, shape, seed, bumps):
        self.shape, self.random = shape, random.Random(seed)
        draw = self.random
        centre = [draw.uniform(0, size - 1) for size in shape]
        weights = [draw.uniform(0.01, 0.15) for _ in shape]
        tilts = {pair: draw.gauss(0, 0.15) for pair in itertools.combinations(range(len(shape)), 2)}

        def time_us(setting):
            away = [place - middle for place, middle in zip(setting, centre, strict=True)]
            bowl = sum(weight * each**2 for weight, each in zip(weights, away, strict=True))
            bowl += sum((tilt * (away[a] + away[b])) ** 2 for (a, b), tilt in tilts.items())
            return math.inf if draw.random() < 0.05 else (1 + bowl) * draw.lognormvariate(0, bumps)

        grid = filter(self.allows, itertools.product(*map(range, shape)))
        self.truth = {setting: time_us(setting) for setting in grid}
        self.start = draw.choice([each for each, us in self.truth.items() if us < math.inf])

    def allows(self, setting):
        return setting[0] + setting[1] < self.shape[0] + self.shape[1] - 3

    def measure(self, setting):
        return self.truth[setting] * self.random.lognormvariate(0, NOISE)

    def loss(self, times_us):
        """As the tuner does, it looks again at the three fastest."""
        finalists = sorted(times_us, key=times_us.get)[:3]
        return min(map(self.truth.get, finalists)) / min(self.truth.values()) - 1


class Recorded(Landscape):
    """Each row is a setting's values and its time. The seed picks the start and the noise."""

    def __init__(self, path, seed):
        rows, self.random = json.loads(path.read_text()), random.Random(seed)
        axes = [sorted(set(column)) for column in zip(*(row[:-1] for row in rows), strict=True)]
        self.shape = tuple(map(len, axes))
        self.truth = {tuple(map(list.index, axes, row)): row[-1] or math.inf for row in rows}
        self.start = self.random.choice([each for each, us in self.truth.items() if us < math.inf])

    def allows(self, setting):
        return setting in self.truth


def kettle_search(land, budget, jobs=1):
    chooser, times_us = SettingChooser(land.shape, land.allows), {}
    pending = collections.deque([land.start])
    while pending:
        while len(pending) < min(jobs, budget - len(times_us)):
            pending.append(chooser.next(times_us, pending))
        setting = pending.popleft()
        times_us[setting] = land.measure(setting)
        if not pending and len(times_us) < budget:
            pending.append(chooser.next(times_us, pending))
    return times_us


def random_choice(land, budget):
    chosen = [land.start, *land.random.sample(list(land.truth), budget - 1)]
    return {each: land.measure(each) for each in chosen}


def optuna_tpe(land, budget):
    """Settings that it repeats, or that are ruled out, cost it nothing."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=0, multivariate=True, n_startup_trials=6)
    study, times_us = optuna.create_study(sampler=sampler), {}
    study.enqueue_trial({str(axis): place for axis, place in enumerate(land.start)})
    while len(times_us) < budget and len(study.get_trials(deepcopy=False)) < 4 * budget:
        trial = study.ask()
        setting = tuple(trial.suggest_int(str(a), 0, n - 1) for a, n in enumerate(land.shape))
        if setting not in times_us and land.allows(setting):
            times_us[setting] = land.measure(setting)
        study.tell(trial, times_us.get(setting, math.inf))
    return times_us


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landscapes", type=int, default=40)
    count = parser.parse_args().landscapes
    searches = {
        "kettle": kettle_search,
        "kettle, 8 at once": lambda land, budget: kettle_search(land, budget, 8),
        "random choice": random_choice,
        **({"Optuna's TPE": optuna_tpe} if importlib.util.find_spec("optuna") else {}),
    }
    recorded = sorted(Path(__file__).parent.glob("tunable/*-all.json"))
    kinds = {path.stem: functools.partial(Recorded, path) for path in recorded}
    for shape, bumps in itertools.product(SHAPES, (0.01, 0.05)):
        kinds[f"{shape}, bumps of {bumps:.0%}"] = functools.partial(Landscape, shape, bumps=bumps)
    for title, landscape in kinds.items():
        first = landscape(0)
        budget = SettingChooser(first.shape, first.allows).usual_budget
        print(f"{title}: {len(first.truth)} settings, at most {budget} evaluations")
        for name, search in searches.items():
            lands = [landscape(seed) for seed in range(count)]
            started_s = time.process_time()
            found = [search(land, budget) for land in lands]
            each_ms = (time.process_time() - started_s) / count * 1e3
            losses = [land.loss(times_us) for land, times_us in zip(lands, found, strict=True)]
            print(
                f"  {name}: {sum(loss <= 0.02 for loss in losses)} of {count} within 2%, "
                f"{statistics.fmean(losses):.1%} off on average, "
                f"{statistics.fmean(map(len, found)):.0f} evaluations, {each_ms:.0f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
