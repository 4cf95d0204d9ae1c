"""A search of 200 evaluations that is killed ten times, and how much of its time is work.

python -m benchmarks.search [--evaluations 200] [--no-builds] [--think 1.0] [--keep DIR]

A scripted server edits one line of a real C++ kernel in each reply. It needs no GPU and no key,
and shows the machinery only: nothing here says what a real model reaches.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from kettle.search.store import read_steps
from tests.support.searches import SearchTrial


def covered_s(spans):
    total_s, reached_s = 0.0, 0.0
    for start_s, end_s in sorted(spans):
        total_s += max(end_s - max(start_s, reached_s), 0)
        reached_s = max(reached_s, end_s)
    return total_s


def judging(folder):
    """Only what ended in a recorded verdict counts, so work that a kill cut short does not."""
    for episode in read_steps(folder):
        for event in (event for turn in episode.turns for event in turn.results):
            yield event.at.timestamp() - event.result.verdict.seconds.total, event.at.timestamp()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=200)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--think", type=float, default=1.0, help="A reply's mean time, in s.")
    parser.add_argument("--no-builds", action="store_true", help="One build serves every kernel.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A new folder in which the search stays.")
    given = parser.parse_args()
    chance, share = random.Random(given.seed), given.evaluations // (given.kills + 1)
    with tempfile.TemporaryDirectory() as scratch:
        (root := given.keep or Path(scratch)).mkdir(exist_ok=True)
        started_s = time.time()
        with SearchTrial(root, given.evaluations, given.think, builds=not given.no_builds) as trial:
            for _ in range(given.kills):
                trial.kill_after(chance.randrange(share // 2, share + 1), chance.uniform(0, 1))
            result = trial.finish()
            wall_s = time.time() - started_s
            history = trial.check()
        judge = list(judging(trial.folder))
        work = judge + trial.thinking
        starting_s = sum(min(at for at, _ in work if at > each) - each for each in trial.started)
        wrong = sum(not kernel.is_correct for kernel in history.kernels.values())
        print(
            f"Killed {given.kills} times: {result['evaluations']} evaluations in "
            f"{result['episodes']} episodes, each once; {wrong} wrong, and none of them won.\n"
            f"{len(trial.replies())} replies, none asked for again; "
            f"{len(trial.server.requests) - len(trial.replies())} calls were cut in flight.\n"
            f"Of {wall_s:.0f} s, with every start, the judge or the model was at work for "
            f"{covered_s(work) / wall_s:.0%}, and the judge alone for "
            f"{covered_s(judge) / wall_s:.0%}. The starts took {starting_s / wall_s:.0%}."
        )


if __name__ == "__main__":
    main()
