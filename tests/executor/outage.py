"""Rewards from two real servers, while one is killed and the other is restarted."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass

import kettle
from kettle.rl import AsyncRewardFunction
from tests.api.tiny import PROBLEM, QUICK, candidate, wait_for
from tests.executor.live import TOKEN, serving

IN_FLIGHT = 4


@dataclass
class Outcome:
    rewards: list
    expected: list
    served: dict
    """The verdicts that each server's log has."""
    seconds: float


def verdicts_of(server):
    return sum(json.loads(line)["code"] == 200 for line in server.log.splitlines())


def rewards_through_an_outage(count):
    """After a quarter of them, kill -9. After half, SIGTERM, and for a while no server at all."""
    # No two are alike, and every third is wrong.
    factors = [3 if number % 3 == 0 else 2 for number in range(count)]
    codes = [candidate(f"x * {factor}", top=f"# {n}") for n, factor in enumerate(factors)]
    with contextlib.ExitStack() as stack:
        killed, stopped = (stack.enter_context(serving()) for _ in range(2))
        pool = kettle.Pool(IN_FLIGHT, remote=[killed.url, stopped.url], token=TOKEN)
        function = AsyncRewardFunction(pool=stack.enter_context(pool), **QUICK)
        arrived = []

        def sabotage():
            reach(count // 4)
            wait_for(lambda: verdicts_of(killed) and killed.load()[0])
            killed.process.kill()
            reach(count // 2)
            stopped.process.terminate()
            stopped.process.wait()
            return stack.enter_context(serving(port=stopped.port))

        def reach(goal):
            while len(arrived) < goal:
                time.sleep(0.01)

        async def reward(code):
            try:
                return (await function(completions=[code], problem=[PROBLEM]))[0]
            finally:
                arrived.append(code)

        async def train():
            return await asyncio.gather(asyncio.to_thread(sabotage), *map(reward, codes))

        started_s = time.monotonic()
        restarted, *rewards = asyncio.run(train())
        servers = {"killed": killed, "stopped": stopped, "restarted": restarted}
        served = {name: verdicts_of(server) for name, server in servers.items()}
        expected = [0.5 if factor == 2 else 0 for factor in factors]
        return Outcome(rewards, expected, served, time.monotonic() - started_s)
