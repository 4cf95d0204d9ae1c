"""What release 0.1.0 offered is still there: commands, flags, JSON fields, Python names, routes.

released.txt lists that surface, one fact a line. The surface may grow, and no line may go.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import typer.main
from pydantic import TypeAdapter

import kettle
from kettle import rl
from kettle.agent.tool_sets import name_tool_set
from kettle.api.inputs import Options
from kettle.cli.main import app
from kettle.compat import kernelbench
from kettle.compat.audit import AuditReport
from kettle.executor.protocol import ErrorBody, Health
from kettle.judge.doctor import Part
from kettle.judge.files import resolve_baselines
from kettle.problems.listing import list_row
from kettle.problems.source import find_problem
from kettle.record.bench import Task
from kettle.record.events import Header, Step
from kettle.record.plan import SweepPlan
from kettle.record.summary import Summary
from kettle.score.scores import Scores
from kettle.serve.mcp.tools import LISTING
from kettle.sweep.config import Config
from kettle.tools.requests import CallReply, CallRequest, ProfileRequest, VerdictRequest
from tests.executor.live import serving

JSON = {
    "verdict": kettle.Verdict,
    "run": Summary,
    "score": Scores,
    "audit": AuditReport,
    "doctor": Part,
    "log header": Header,
    "log step": Step,
    "sweep plan": SweepPlan,
    "sweep config": Config,
    "health": Health,
    "error": ErrorBody,
    "task": Task,
    "call reply": CallReply,
    "call body": CallRequest,
    "check body": VerdictRequest,
    "profile body": ProfileRequest,
    "KernelExecResult": kernelbench.KernelExecResult,
}
ROUTES = ("health", "task", "call", "check", "profile")


def commands(command, path):
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{path} argument {number}" for number, _ in enumerate(arguments, 1))
    for option in (each for each in command.params if each not in arguments):
        shown = option.display_type(typer.Context(command))
        choices = re.findall(r"[\w-]+(?=[]|>])", shown) if "|" in shown else []
        for flag in (*option.opts, *option.secondary_opts):
            default = float(option.default) if type(option.default) is int else option.default
            yield f"{path} {flag} ({'switch' if option.is_flag else 'value'})"
            yield from [f"{path} {flag} is {default} by default"] * (default is not None)
            yield from (f"{path} {flag} {each}" for each in choices)
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def fields(schema, path, models):
    """A verdict is listed once, and not again within each output that holds one."""
    if (name := schema.get("$ref", "").rpartition("/")[2]) in models and name != "Verdict":
        yield from fields(models[name], path, models)
    values = schema.get("enum", [schema["const"]] if "const" in schema else [])
    yield from (f"{path} = {value}" for value in values)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(inner, f"{path}.{name}", models)
    others = [schema.get("items"), schema.get("additionalProperties")]
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *others):
        if isinstance(inner, dict):
            yield from fields(inner, path, models)


def arguments(function, path):
    yield path
    for number, each in enumerate(inspect.signature(function).parameters.values(), 1):
        if each.kind is each.VAR_KEYWORD:
            yield f"{path}(**)"
        else:
            default = "required" if each.default is each.empty else repr(each.default)
            yield f"{path}({each.name}) is {default}"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{path}({each.name}) has place {number}"


def names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if hasattr(value, "model_fields") or value is kettle.Status or not callable(value):
            continue
        yield from arguments(value, path)
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if member in ("__call__", "__enter__") or not member.startswith("_"):
                is_method = inspect.isfunction(inner)
                yield from (
                    arguments(inner, f"{path}.{member}") if is_method else [f"{path}.{member}"]
                )


def surface():
    yield from commands(typer.main.get_command(app), "kettle")
    for module in (kettle, rl, kernelbench):
        yield from names(module)
    yield from (f"option {name}" for name in Options.__annotations__)
    yield from (f"kettle.Status.{status.name} = {status}" for status in kettle.Status)
    for name, kind in JSON.items():
        schema = TypeAdapter(kind).json_schema()
        yield from fields(schema, f"json {name}", schema.get("$defs", {}))
    yield from (f"json problems list.{key}" for key in list_row(find_problem("layer_norm")))
    for name, tool in LISTING.items():
        yield f"tool {name}"
        yield from fields(tool.input_schema, f"tool {name}", {})
    # These take any text now, so their types no longer list the sets.
    takers = ("log header.tool_set", "sweep config.tools", "sweep plan.episodes.tool_set")
    for name in map(name_tool_set, ("all", "default", "single-turn")):
        yield from (f"kettle run --tools {name}", *(f"json {each} = {name}" for each in takers))
    for name in resolve_baselines(["compile", "tf32"])["baselines"]:
        yield from (
            f"kettle check --baseline {name}",
            f"json sweep config.judge.baselines = {name}",
        )
    with serving() as server:
        for route in ROUTES:
            for method in ("GET", "POST"):
                if server.ask(method, f"/v1/{route}").status_code not in (404, 405):
                    yield f"route {method} /v1/{route}"


def test_nothing_that_was_released_is_gone():
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert len(released) > 1000
    assert sorted(set(released) - set(surface())) == []
