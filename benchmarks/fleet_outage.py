"""Rewards from two real servers, while one is killed and the other is restarted.

python -m benchmarks.fleet_outage [--rewards 500]
"""

import argparse
import sys

from tests.executor.outage import rewards_through_an_outage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewards", type=int, default=500)
    outcome = rewards_through_an_outage(parser.parse_args().rewards)
    right = sum(got == due for got, due in zip(outcome.rewards, outcome.expected, strict=True))
    print(f"{len(outcome.rewards)} rewards in {outcome.seconds:.0f} s")
    print(f"As expected: {right}. None: {outcome.rewards.count(None)}.")
    print("Verdicts by server:", ", ".join(f"{name} {n}" for name, n in outcome.served.items()))
    sys.exit(right != len(outcome.expected))


if __name__ == "__main__":
    main()
