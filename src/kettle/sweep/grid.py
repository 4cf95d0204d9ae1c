"""What a config stands for: its problems, its target and each of its episodes."""

import hashlib
import itertools
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kettle import __version__
from kettle.agent.launch import DEFAULT_BACKEND, Plan
from kettle.agent.prompt_options import PromptOptions, read_prompt
from kettle.agent.providers.replay import ReplayProvider
from kettle.judge.client import secret_seed
from kettle.judge.files import resolve_baselines
from kettle.judge.languages import LANGUAGES
from kettle.judge.options import JudgeOptions
from kettle.problems.sizes import derive_seed
from kettle.problems.source import ProblemSource, find_problems, require_distinct, without_workloads
from kettle.problems.travel import own_contents
from kettle.record.errors import StatusError, usage_error
from kettle.record.events import Limits
from kettle.record.folder import slug
from kettle.record.plan import Planned
from kettle.record.verdict import TargetName
from kettle.sweep.config import DEFAULT_PROMPT, Config, ModelTable, ProblemTable, PromptTable
from kettle.targets.devices import visible_gpus

MAX_EPISODES = 200_000
SWEEP = "sweep"


def problem_section(name: str, level: int | None, variant: str | None) -> str:
    return f"problem {name}" + f":{variant}" * bool(variant) + f" (level {level})" * bool(level)


def sections(planned: Planned) -> tuple[str, str, str, str]:
    """Where an episode's settings are: the sweep's, its model's, its problem's, its prompt's."""
    problem = problem_section(planned.problem, planned.level, planned.variant)
    return (
        SWEEP,
        f"model {planned.label}",
        problem,
        f"prompt {planned.prompt_name or DEFAULT_PROMPT}",
    )


@dataclass(frozen=True)
class Grid:
    config: Config
    base: Path
    """Where the config's relative paths start."""
    seed: int
    target: TargetName
    problems: dict[str, ProblemSource]
    """By section."""
    prompts: dict[str | None, PromptOptions]
    """By name. None is kettle's own."""
    baselines: dict[str, Any]
    """The judge's options for them."""

    def episodes(self) -> list[Planned]:
        """Problem by problem, so that a referee stays warm for the episodes that follow."""
        config = self.config
        axes: list[list[Any]] = [
            list(self.problems.values()),
            list(dict.fromkeys(config.precisions)),
            list(dict.fromkeys(config.backends)) or [DEFAULT_BACKEND[self.target]],
            list(dict.fromkeys(config.tools)),
            list(self.prompts),
            config.models,
        ]
        if (count := math.prod(map(len, axes)) * config.samples) > MAX_EPISODES:
            message = f"The config has {count:,} episodes, over the limit of {MAX_EPISODES:,}."
            raise usage_error(message)
        found = []
        replays = {model.name: self.replay(model) for model in config.models if model.is_replay}
        for problem, precision, backend, tools, prompt, model in itertools.product(*axes):
            if model.is_replay and not replays[model.name].plays(problem.name):
                continue
            cell = {"problem": problem.name, "level": problem.level, "variant": problem.variant}
            cell |= {"label": model.name, "backend": backend, "precision": precision}
            # With kettle's own prompt, an episode has the name that it has in stored sweeps.
            cell |= {"tool_set": tools} | ({"prompt_name": prompt} if prompt else {})
            # Slugs lose letters and their case, so the digest is what keeps names apart.
            stem = f"{slug(problem.name)}--{slug(model.name)}--{_digest(cell)}"
            found += [
                Planned(
                    episode=f"{stem}--{n}", model=model.model, target=self.target, sample=n, **cell
                )
                for n in range(1, config.samples + 1)
            ]
        if not found:
            message = f"{config.models[0].model} plays none of the selected problems."
            raise usage_error(message)
        return found

    def problem(self, planned: Planned) -> ProblemSource:
        return self.problems[sections(planned)[2]]

    def plan(self, planned: Planned, model: ModelTable) -> Plan:
        seed = derive_seed(self.seed, planned.problem, planned.level, planned.variant)
        return Plan(
            problem=planned.problem,
            model=model.options,
            judge=JudgeOptions(
                **self._judge(),
                baseline_files=self.baselines["baseline_files"],
                precision=planned.precision,
                seed=seed,
            ),
            backend=planned.backend,
            tool_set=planned.tool_set,
            prompt=self.prompts[planned.prompt_name],
            limits=Limits(**self.config.limits.model_dump()),
        )

    def replay(self, model: ModelTable) -> ReplayProvider:
        name = model.model.removeprefix("replay/")
        path = self.base / os.path.expanduser(name)
        is_path = "." in name or "/" in name
        provider = ReplayProvider(str(path.absolute()) if is_path else name)
        provider.agent = provider.agent.model_copy(update={"model": model.model})
        return provider

    def settings(self) -> dict[str, dict[str, Any]]:
        """As they are stored, so without anything that may hold a credential."""
        config = self.config
        sweep = config.model_dump(include={"tools", "backends", "precisions", "samples"})
        sweep |= {"max_cost_usd": config.max_cost_usd, "kettle": __version__}
        sweep |= {f"limits.{key}": value for key, value in config.limits}
        sweep |= {f"judge.{key}": value for key, value in self._judge().items()}
        files = {each.name: each.code for each in self.baselines["baseline_files"]}
        sweep |= {"judge.baseline_files#": _digest(files) if files else None}
        sweep |= {f"machines.{key}": value for key, value in config.machines}
        sweep |= {"seed#": _digest(self.seed)}
        models = {f"model {model.name}": self._model_settings(model) for model in config.models}
        texts = {section: _problem_settings(each) for section, each in self.problems.items()}
        texts |= {f"prompt {n}": {"text#": each.digest} for n, each in self.prompts.items() if n}
        return {SWEEP: sweep, **models, **texts}

    def as_stored(self, stored: Mapping[str, Mapping[str, Any]]) -> "Grid":
        """A sweep that has a problem of the library without its workloads goes on without."""
        problems = dict(self.problems)
        for section, source in self.problems.items():
            digest = stored.get(section, {}).get("text#")
            if digest not in (None, _digest(source.text)):
                plain = without_workloads(source)
                problems[section] = plain if digest == _digest(plain.text) else source
        return replace(self, problems=problems)

    def _judge(self) -> dict[str, Any]:
        judge, names = self.config.judge, self.baselines["baselines"]
        lists = {"measure": sorted(set(judge.measure)), "baselines": sorted(names)}
        return judge.model_dump() | lists | {"target": self.target}

    def _model_settings(self, model: ModelTable) -> dict[str, Any]:
        settings = model.model_dump(exclude={"label", "base_url", "api_key_env", "headers"})
        settings["header_names"] = model.agent().header_names
        # Its digest stands for it, as logs are cleared of keys and this file is not.
        body = settings.pop("extra_body")
        settings["extra_body#"] = _digest(body) if body else None
        if model.is_replay:
            replay = self.replay(model)
            problems = dict.fromkeys(problem for _, problem in replay.scripts)
            turns = [turn for problem in problems for turn in replay.turns(self.target, problem)]
            said = [turn.model_dump(include={"text", "reasoning", "calls"}) for turn in turns]
            return settings | {"replay#": _digest(said)}
        return settings | {"base_url#": _digest(model.base_url)}


def _problem_settings(source: ProblemSource) -> dict[str, Any]:
    files = own_contents(source)
    return {"text#": _digest(source.text)} | ({"files#": _digest(files)} if files else {})


def lay_out(config: Config, base: Path, stored_seed: int | None) -> Grid:
    found = [each for table in config.problems for each in _selected(table, config, base)]
    sources = list(dict.fromkeys(found))
    require_distinct(sources)
    present = {each.variant.lower() for each in sources if each.variant}
    if absent := [name for name in config.variants if name.lower() not in present]:
        message = f"None of the selected problems has the variant {absent[0]}."
        raise usage_error(message)
    problems = {problem_section(each.name, each.level, each.variant): each for each in sources}
    seed = next(each for each in (config.seed, stored_seed, secret_seed()) if each is not None)
    prompts = {each.name: each for each in (_prompt(table, base) for table in config.prompts)}
    baselines = resolve_baselines(config.judge.baselines, base, recorded=True)
    return Grid(config, base, seed, _target(config), problems, prompts, baselines)


def _prompt(table: PromptTable, base: Path) -> PromptOptions:
    name = None if table.is_default else table.name
    examples = [(each.problem, each.answer) for each in table.examples]
    try:
        return read_prompt(table.system_prompt, table.task_template, examples, name=name, base=base)
    except StatusError as error:
        raise StatusError(error.status, f"Prompt {table.name}: {error}") from None


def _selected(table: ProblemTable, config: Config, base: Path) -> list[ProblemSource]:
    """The sweep's variants go to each selection that has them, as sources name theirs apart."""
    variants, own = table.variants or config.variants, bool(table.variants)
    return find_problems(table.source, table.levels, variants, table.ids, base, every_variant=own)


def _target(config: Config) -> TargetName:
    asked = {target for backend in config.backends if (target := LANGUAGES[backend].target)}
    if config.judge.target != "auto":
        asked.add(config.judge.target)
    if len(asked) > 1:
        message = "A sweep has one target, and this one needs both cuda and cpu"
        raise usage_error(f"{message}; change backends or judge.target.")
    if asked:
        return asked.pop()
    return "cpu" if config.machines.are_local and not visible_gpus() else "cuda"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
