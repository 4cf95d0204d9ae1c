"""Writes a synthetic run. No model or device takes part: every figure is drawn at random.

python benchmarks/report_episodes.py DIR EPISODES

The logs have a real sweep's shape and size: about six turns, each with reasoning and a CUDA
candidate of 100 lines, and one turn in three with a profile.
"""

import argparse
import json
import math
import random
import re
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path

import kettle
from kettle.agent.prompts import build_prompt
from kettle.agent.tool_sets import tool_specs
from kettle.record import events
from kettle.record.bench import Task, ToolResult
from kettle.record.events import BEST_KNOWN
from kettle.record.folder import RunFolder
from kettle.record.plan import Planned, SweepPlan, write_plan
from kettle.record.profile import Counters, Roofline, Stall, Work
from kettle.record.verdict import Correctness, Launch, Profile, Status, Times, Timing, Verdict
from kettle.tools.replies import describe_verdict

# Each model's skill, and its price in dollars for a million tokens.
MODELS = {
    "model-a": (1.0, 9.0),
    "model-b": (0.8, 2.5),
    "model-c": (0.55, 4.5),
    "model-d": (0.35, 1.1),
    "model-e": (0.05, 0.4),
}
VARIANTS, SAMPLES = ("small", "production"), 4
FAILURES = (
    ["incorrect"] * 7 + ["compile_error"] * 4 + ["runtime_error"] * 3 + ["invalid", "timeout"]
)
STALLS = {"long_scoreboard": 55, "barrier": 20, "mio_throttle": 15, "wait": 10}
EXAMPLES = Path(kettle.__file__).parent / "agent"
CANDIDATE = (EXAMPLES / "replays/demo/cuda_final.py").read_text()
SOURCE = (EXAMPLES / "examples/problem.py.txt").read_text()
WORDS = re.findall(r"[a-z]{3,}", CANDIDATE)
TOOLS = tool_specs("default")


def planned_episodes(episodes: int) -> list[Planned]:
    """Problem after problem, with one episode of the best known kernel for each variant."""
    samples = [(BEST_KNOWN, 1), *((model, n + 1) for model in MODELS for n in range(SAMPLES))]
    every = (
        Planned(
            episode=f"problem_{number}-{variant}--{model.replace('/', '-')}--{sample}",
            problem=f"problem_{number}",
            level=(number - 1) % 4 + 1,
            variant=variant,
            label=model,
            model=model,
            target="cuda",
            backend="cuda",
            precision="fp32",
            tool_set="default",
            sample=sample,
        )
        for number in count(1)
        for variant in VARIANTS
        for model, sample in samples
    )
    return list(islice(every, episodes))


def write_run(folder: RunFolder, plan: list[Planned], begun: int) -> None:
    folder.root.mkdir(parents=True, exist_ok=True)
    write_plan(folder, SweepPlan(seed=0, settings={}, episodes=plan))
    for planned in plan[:begun]:
        write_episode(folder, planned)


def write_episode(folder: RunFolder, planned: Planned) -> None:
    at, lines = datetime(2030, 1, 1, tzinfo=UTC), []
    for event in (header(planned), *steps(planned)):
        at += timedelta(seconds=getattr(event, "seconds", 0))
        lines.append(event.model_copy(update={"at": at}).model_dump_json(exclude_none=True) + "\n")
    folder.log(planned.episode).parent.mkdir(parents=True)
    folder.log(planned.episode).write_text("".join(lines))


def header(planned: Planned) -> events.Header:
    facts = planned.model_dump(include={"problem", "level", "variant", "target", "precision"})
    task = Task(
        source=SOURCE, device="Synthetic GPU", inputs=["float32[64, 512]"], notes=[], **facts
    )
    limits = events.Limits(turns=8)
    return events.Header(
        kettle=kettle.__version__,
        agent=events.Agent(model=planned.model, replay=planned.model == BEST_KNOWN),
        backend="cuda",
        tool_set="default",
        limits=limits,
        judge={},
        task=task,
        prompt=build_prompt(task, "cuda", "default", TOOLS, limits),
        cell=events.Cell(label=planned.label, sample=planned.sample),
    )


def steps(planned: Planned):
    rng, problem = random.Random(planned.episode), random.Random(planned.problem)
    skill, price = MODELS.get(planned.model, (1.0, None))
    hardness, room = problem.gauss(planned.level / 3, 0.9), problem.lognormvariate(1.5, 0.6)
    solves = price is None or rng.gauss(0.5 + 1.8 * skill, 0.7) > hardness
    speedup = room * (min(1, rng.lognormvariate(1.1 * skill - 1.9, 0.4)) if price else 1)
    turns, lines = rng.randint(4, 8), candidate_lines(rng)
    flops = round(10 ** problem.uniform(6.5, 9.2))
    work = Work(product_flops=0, other_flops=flops, moved_bytes=10**8)
    gives_up = not solves and turns == 8
    for turn in range(1, turns + 1):
        last = turn == turns and not gives_up
        for _ in range(0 if last else 8):
            lines[rng.randrange(8, 50)] = statement(rng)
        tool = "submit_kernel" if last else ("run_correctness", "profile_kernel")[turn % 2]
        passes = solves and (last or rng.random() < 0.3 + turn / 6)
        status = Status.CORRECT if passes else Status(rng.choice(FAILURES))
        verdict = judged(status, tool, speedup * math.sqrt(turn / turns), work, rng)
        code, text = "\n".join(lines), f"{tool} {'PASSED' if passes else 'FAILED'}\n"
        yield reply(tool, code, turn, price, rng)
        result = ToolResult(
            tool=tool,
            passed=passes,
            text=text + describe_verdict(verdict),
            code=code,
            verdict=verdict,
            submitted=last,
        )
        yield events.Result(seconds=rng.uniform(3, 9), result=result)
        if not last:
            yield events.Notice(text=f"{8 - turn} turns are left.")
    yield events.End(ending="turn_limit" if gives_up else "submitted", message=verdict.message)


def candidate_lines(rng: random.Random) -> list[str]:
    """Names differ from one episode to the next, so that no cache of lines is flattered."""
    suffix = f"{rng.randrange(1 << 16):x}"
    names = r"\b(xs|rs|gs|base|width|squares|partial|hidden|scale|weight|out|eps|THREADS)\b"
    lines = re.sub(names, rf"\1_{suffix}", CANDIDATE).splitlines()
    return [*lines[:12], *(statement(rng) for _ in range(100 - len(lines))), *lines[12:]]


def statement(rng: random.Random) -> str:
    a, b, c = rng.choices(WORDS, k=3)
    size = rng.randrange(999)
    return f"    if (i < {size}) {a}_acc[threadIdx.x] += {b}_tile[i + {size % 32}] * 0.5f;  // {c}"


def reply(
    tool: str, code: str, turn: int, price: float | None, rng: random.Random
) -> events.ModelReply:
    call = events.ToolCall(
        id=f"call_{turn}", name=tool, arguments=json.dumps({"kernel_code": code})
    )
    reasoning, text = (" ".join(rng.choices(WORDS, k=words)) for words in (300, 40))
    output = round(rng.randint(1200, 2400) * (price or 1) ** 0.25)
    tokens = events.Tokens(input=2200, cached=2200 * turn, output=output, reasoning=500)
    return events.ModelReply(
        text=text,
        reasoning=reasoning,
        calls=[call],
        tokens=tokens if price else None,
        cost_usd=tokens.total * price / 1e6 if price else None,
        seconds=output / 80,
        native=[{"content": text, "reasoning": reasoning, "tool_calls": [call.model_dump()]}],
    )


def judged(status: Status, tool: str, speedup: float, work: Work, rng: random.Random) -> Verdict:
    checks = Correctness(trials=5, passed=5 * status.passed, max_abs_error=1e-6, max_rel_error=1e-6)
    verdict = Verdict(status=status, message="A synthetic verdict.", correctness=checks)
    if not status.passed or tool == "run_correctness":
        return verdict
    own_us = 400 / speedup
    own, reference = (Times(median_us=t, mean_us=t, std_us=1, samples=99) for t in (own_us, 400))
    interval = (speedup * 0.98, speedup * 1.02)
    timing = Timing(candidate=own, reference=reference, speedup=speedup, speedup_ci95=interval)
    return verdict.model_copy(update={"timing": timing, "profile": profile(own_us, work, rng)})


def profile(own_us: float, work: Work, rng: random.Random) -> Profile:
    parts = rng.randint(1, 6)
    shape = {"grid": (128, 1, 1), "block": (256, 1, 1), "registers": 40, "shared_bytes": 1024}
    launches = [
        Launch(name=f"kernel_{n}", own=True, start_us=n * us, duration_us=us, **shape)
        for n, us in enumerate([own_us / parts] * parts)
    ]
    roofline = Roofline(
        work=work,
        precision="fp32",
        peaks="datasheet",
        peak_gb_s=3000,
        peak_tflops=60,
        intensity=work.flops / work.moved_bytes,
        ridge=20,
        bound="memory",
        least_us=33,
        sol_pct=3300 / own_us if own_us >= 33 else None,
    )
    totals = {"launch_count": parts, "device_us": own_us, "own_us": own_us}
    stalls = [Stall(reason=reason, pct=rng.uniform(0, most)) for reason, most in STALLS.items()]
    return Profile(
        inputs=[], launches=launches, roofline=roofline, totals=Counters(stalls=stalls), **totals
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("episodes", type=int)
    arguments = parser.parse_args()
    planned = planned_episodes(arguments.episodes)
    write_run(RunFolder(arguments.folder), planned, len(planned))
