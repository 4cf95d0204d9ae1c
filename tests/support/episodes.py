"""Episodes without a judge: a bench whose verdict is the candidate's first word."""

import json

from kettle.agent.loop import Loop
from kettle.agent.prompts import build_prompt
from kettle.agent.providers.base import Halt
from kettle.agent.retries import RetryPolicy
from kettle.agent.secrets import Secrets
from kettle.record.bench import Task, ToolResult
from kettle.record.events import (
    Agent,
    End,
    Ending,
    Header,
    Limits,
    ModelReply,
    Result,
    ToolCall,
    ToolSpec,
)
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.record.plan import Planned
from kettle.record.verdict import Status, Times, Timing, Verdict

TASK = Task(
    problem="ramp",
    source="class Model:\n    pass\n",
    target="cpu",
    device="Test CPU",
    precision="fp32",
    inputs=["float32[4, 5]"],
    notes=["Both models run in eval mode."],
)
TOOLS = ["get_gpu_specs", "compile_kernel", "run_correctness", "profile_kernel", "submit_kernel"]
NO_WAITS = RetryPolicy(retries=2, first_wait_s=0)


def timing(speedup, median_us=4000):
    def times(median_us):
        return Times(median_us=median_us, mean_us=median_us, std_us=10, samples=30)

    interval = (speedup * 0.9, speedup * 1.1)
    candidate, reference = times(median_us), times(median_us * speedup)
    return Timing(candidate=candidate, reference=reference, speedup=speedup, speedup_ci95=interval)


class WordBench:
    """`correct 2.5` is correct with that speedup, and `compile_error` is one."""

    def __init__(self):
        self.calls = []

    def call(self, name, arguments):
        self.calls.append((name, dict(arguments)))
        code = arguments.get("kernel_code")
        if name == "get_gpu_specs":
            return ToolResult(tool=name, passed=True, text=f"{name} PASSED\nTest CPU")
        if not isinstance(code, str):
            return ToolResult(tool=name, passed=False, text=f"{name} FAILED\nNo kernel_code.")
        word, *rest = code.split()
        status = Status(word) if word in list(Status) else Status.SYNTAX_ERROR
        timed = timing(float(rest[0])) if rest and rest[0][0].isdigit() else None
        return ToolResult(
            tool=name,
            passed=status.passed,
            text=f"{name} {'PASSED' if status.passed else 'FAILED'}\nIt is {status}.",
            code=code,
            verdict=Verdict(status=status, message=f"It is {status}.", timing=timed),
            submitted=name == "submit_kernel",
        )


class ListProvider:
    """Gives the reply whose turn it is, and notes which turns it was asked for."""

    agent = Agent(model="test/list")
    secrets = Secrets()

    def __init__(self, *replies):
        self.replies = replies
        self.asked = []

    def reply(self, episode, call):
        if len(episode.turns) >= len(self.replies):
            raise Halt(Ending.STOPPED, "No more replies.")
        self.asked.append(len(episode.turns))
        reply = self.replies[len(episode.turns)]
        if isinstance(reply, BaseException):
            raise reply
        return reply


def turn(*calls, **fields):
    """A reply with calls written as `"tool candidate"`."""
    made = []
    for index, text in enumerate(calls):
        name, _, code = text.partition(" ")
        arguments = json.dumps({"kernel_code": code} if code else {})
        made.append(ToolCall(id=f"c{index}", name=name, arguments=arguments))
    return ModelReply(calls=made, **fields)


def header(agent=ListProvider.agent, tool_set="default", task=TASK, own=None, **limits):
    names = {"single-turn": ["submit_kernel"], "text": []}.get(tool_set, TOOLS)
    schema = {"type": "object", "properties": {"kernel_code": {"type": "string"}}}
    tools = [ToolSpec(name=name, description=f"Does {name}.", parameters=schema) for name in names]
    bounds = Limits(**{"turns": 10} | limits)
    return Header(
        kettle="0.1.0",
        agent=agent,
        backend="cpp",
        tool_set=tool_set,
        limits=bounds,
        judge={"seed": 1},
        task=task,
        prompt=build_prompt(task, "cpp", tool_set, tools, bounds, own=own),
    )


def play(root, provider, bench=None, watch=None, retry_policy=NO_WAITS, **settings):
    path = RunFolder(root).claim("ramp", provider.agent.model)
    with EpisodeLog.create(path, header(provider.agent, **settings)) as log:
        return Loop(log, provider, bench or WordBench(), watch, retry_policy).play()


def record(root, model, problem, *candidates, ending="submitted", name=None, us=4000, **facts):
    """Writes a log at once, with one turn for each candidate. The last one is the submission.

    `facts` are fields of the task, the header or each reply, or the submission's `verdict`.
    """

    def fields_of(kind):
        return {key: value for key, value in facts.items() if key in kind.model_fields}

    task = TASK.model_copy(update={"problem": problem, **fields_of(Task)})
    agent = Agent(model=model, replay=model.startswith("replay/"), **fields_of(Agent))
    events = [header(agent, task=task).model_copy(update=fields_of(Header))]
    for number, code in enumerate(candidates, start=1):
        last = number == len(candidates) and ending in ("submitted", "not_judged", None)
        tool = "submit_kernel" if last else "profile_kernel"
        result = WordBench().call(tool, {"kernel_code": code})
        if timed := result.verdict.timing:
            verdict = result.verdict.model_copy(update={"timing": timing(timed.speedup, us)})
            result = result.model_copy(update={"verdict": verdict})
        if last and "verdict" in facts:
            result = result.model_copy(update={"verdict": facts["verdict"]})
        events += [turn(f"{tool} {code}", **fields_of(ModelReply)), Result(result=result)]
    if ending:
        events.append(End(ending=ending, message="It ended."))
    folder = RunFolder(root)
    path = folder.log(name) if name else folder.claim(problem, model)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each.model_dump(mode="json")) + "\n" for each in events))
    return path


def planned(episode, label, problem="ramp"):
    setting = {"target": "cpu", "backend": "cpp", "precision": "fp32", "tool_set": "default"}
    return Planned(episode=episode, problem=problem, label=label, model="m", sample=1, **setting)


def resume(path, provider, bench=None):
    with EpisodeLog.reopen(path) as log:
        return Loop(log, provider, bench or WordBench(), retry_policy=NO_WAITS).resume()


def results(episode):
    return [event for each in episode.turns for event in each.results]
