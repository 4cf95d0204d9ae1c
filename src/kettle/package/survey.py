"""Script: study a correct candidate beside its reference, and write its folder for a package."""

import contextlib
import copy
import functools
import json
import os
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from kettle.judge import device_lock
from kettle.judge.compare import TOLERANCES
from kettle.judge.dtypes import is_wide_float, precision_name, same_bits
from kettle.judge.messages import Strategy
from kettle.judge.runner import importing
from kettle.judge.runner.failures import describe_failure
from kettle.judge.runner.instances import Built, build_instance
from kettle.judge.runner.standalone import enter
from kettle.judge.standalone_job import JOB_FILE, SAYS
from kettle.judge.weights import WeightSource, WeightSpec, make_ready, named_tensors
from kettle.package import job as files
from kettle.package.contents import OwnFiles, RequestedBuilds, unpackable
from kettle.package.forms import FormSurvey, SampledCall, Signature, is_simple, sort_into_forms
from kettle.problems.loading import DTYPES, Problem
from kettle.problems.nested import call_with, input_tensors, map_inputs
from kettle.problems.popcorn import Popcorn
from kettle.problems.sizes import Pick, Sizes, derive_seed
from kettle.record.errors import StatusError
from kettle.runtime.calls import held_tensors
from kettle.runtime.checks import relative_error, replay_of
from kettle.runtime.examples import EXAMPLES_FILE, save_examples
from kettle.runtime.instances import member
from kettle.runtime.matching import JudgedCode
from kettle.runtime.sources import CANDIDATE_FILE, PROBLEM_FILE
from kettle.runtime.spec import EVERYWHERE, LAYER_INDEX, POSITION, SPEC_FILE, KernelSpec, write_spec

_SIZE_FUNCTIONS = (
    "jitter_int",
    "trial_int",
    "trial_dim",
    "sample_input_mode",
    "sample_multihead_dims",
)
_IMPORTS_SIZES = re.compile(r"^([ \t]*)from kettle import popcorn_pri\b", re.MULTILINE)
_RANDOM_DRAWS = 8
# The package's test has one plain rule, where the judge has allowances.
_MARGIN = 3


class KernelSurvey:
    def __init__(self, job: files.SurveyJob, device: torch.device) -> None:
        self._job, self._device, self._dtype = job, device, DTYPES[job.precision]
        self._builds = RequestedBuilds(job.staging)
        beside = [os.path.dirname(job.candidate.path)] if job.candidate.path else []
        self._files = OwnFiles([*beside, *job.problem.import_folders])
        with self._files.watch(), _noting_sizes() as self._sizes_drawn:
            module = importing.new_module(job.candidate, job.problem)
            self._problem = Problem(job.problem)
            importing.execute(job.candidate, module)
            self._source = WeightSource(self._problem, self._dtype)
            with torch.no_grad():
                self._weights, self._reference = self._draw_model(Sizes())
                strategy = job.staging.strategy
                self._built: Built = build_instance(
                    module.ModelNew, self._weights, strategy, device
                )
        self._parts = dict(self._reference.named_modules(remove_duplicate=False))
        holder = next((n for n, p in self._parts.items() if LAYER_INDEX in vars(p)), None)
        layer = getattr(self._parts[holder], LAYER_INDEX) if holder is not None else None
        self._layer_part = self._place(holder) if holder is not None and layer is not None else None
        self._signature = Signature(self._reference, layer)
        self._first_settings = self._settings()
        self.notes: list[str] = []

    def write(self, folder: Path) -> None:
        job, before = self._job, copy.deepcopy(named_tensors(self._reference))
        surveys = self._survey_calls()
        after = named_tensors(self._reference)
        if changed := [n for n in after if n not in before or not same_bits(before[n], after[n])]:
            raise unpackable(
                f"the reference changes its own {changed[0]}, which no verdict compares. If that "
                "is batch norm in training mode, set TRAINING = False in the problem"
            )
        both = [each.finished(self._reference, self._built.model) for each in surveys]
        folder.mkdir()
        smallest = [min(each.usual, key=lambda call: call.elements) for each in surveys]
        examples = [self._signature.passed(call.draw()) for call in smallest]
        save_examples(folder / EXAMPLES_FILE, examples, self._problem.module)
        self._files.write(folder, leave_out=[job.problem.path, job.candidate.path])
        for name, text in ((PROBLEM_FILE, job.problem.text), (CANDIDATE_FILE, job.candidate.code)):
            (folder / name).write_text(_IMPORTS_SIZES.sub(r"\1pass", text), encoding="utf-8")
        spec = self._spec(folder, smallest)

        def save(any_stream: bool) -> None:
            for name, forms in zip(
                (SPEC_FILE, files.WIDE_SPEC_FILE), zip(*both, strict=True), strict=True
            ):
                write_spec(folder / name, spec._replace(forms=forms, any_stream=any_stream))

        self._write_further(surveys)
        Path(files.NOTES_FILE).write_text("\n".join(self.notes), encoding="utf-8")
        # A capture that fails can take the process with it, so all else is saved first.
        save(any_stream=job.target != "cuda")
        print(f"\n{SAYS}wrote {job.name}", flush=True)
        if job.target == "cuda":
            save(all(self._replays(call, spec.tolerance) for call in smallest))

    def _draw_model(self, sizes: Sizes) -> tuple[WeightSpec, nn.Module]:
        weights, model = self._source.draw(sizes, 0, self._job.staging.training, redraw=True)
        make_ready(model, weights, self._device)
        return weights, model

    def _sample(self, workload: str | None, sizes: Sizes, model: nn.Module) -> SampledCall:
        problem = self._problem.at(workload)
        draw = functools.partial(problem.inputs, sizes, self._job.seed, self._device, self._dtype)
        given = [each for each in problem.init_inputs(sizes, 0) if type(each) is int]
        shapes = [size for each in named_tensors(model).values() for size in each.shape]
        call = SampledCall(draw, model, self._signature, workload, (*given, *shapes))
        if "unusual tensor" in repr(call.tree):
            raise unpackable("an input is a sparse tensor, or of a subclass of Tensor")
        return call

    def _survey_calls(self) -> list[FormSurvey]:
        staging, others = self._job.staging, []
        usual = [self._sample(each, Sizes(), self._reference) for each in staging.workloads]
        picks = [Pick.SMALLEST, Pick.LARGEST, Pick.ODD, *[Pick.RANDOM] * _RANDOM_DRAWS]
        for number, pick in enumerate(picks if staging.sizes_vary else ()):
            sizes = Sizes(pick, derive_seed(self._job.seed, number))
            model = self._draw_model(sizes)[1] if self._problem.init_varies else self._reference
            for first in usual:
                # The judge too leaves out sizes at which the reference fails.
                with contextlib.suppress(Exception):
                    call = self._sample(first.workload, sizes, model)
                    others += [call] * (len(call.model_sizes) == len(first.model_sizes))
        surveys = sort_into_forms(usual, others)
        for survey in surveys:
            survey.find_further(self._reference, self._signature)
        return surveys

    def _write_further(self, surveys: list[FormSurvey]) -> None:
        further = [each for survey in surveys for each in survey.further]
        workloads = {
            f"{number}: {[list(shape) for _, shape, _ in shapes]}"[:100]: {
                "workload": call.workload,
                "shapes": shapes,
            }
            for number, (call, shapes) in enumerate(further, 1)
        }
        Path(files.FURTHER_FILE).write_text(json.dumps(workloads), encoding="utf-8")

    def _place(self, path: str) -> int:
        return list(self._parts).index(path)

    def _spec(self, folder: Path, examples: list[SampledCall]) -> KernelSpec:
        job, reference, built = self._job, self._reference, self._built
        if job.staging.strategy is Strategy.SEED_ONLY:
            raise unpackable("only a seed gives it its weights; name them as the reference does")
        names = list(dict.fromkeys([*named_tensors(reference), *self._weights.values]))
        tensors = [member(reference, name) for name in names]
        seen = [*tensors, *(t for call in examples for t in (*call.tensors, *call.outputs))]
        precisions = {job.precision, *filter(None, (precision_name(each.dtype) for each in seen))}
        limits = [*map(TOLERANCES.__getitem__, precisions), self._problem.tolerance or 0]
        return KernelSpec(
            name=job.name,
            target=job.target,
            dtype=str(self._dtype),
            tolerance=_MARGIN * max(*limits, job.error_seen),
            interpreted=job.target == "cpu" and "triton" in job.languages,
            class_name=job.class_name,
            functions=job.functions,
            parts=tuple(
                (*self._located(path), type(part).__name__)
                for path, part in self._parts.items()
                if path
            ),
            attributes=self._required_settings(examples),
            weights=tuple(
                (*self._located(name), str(each.dtype), tuple(each.shape), each.device.type)
                for name, each in zip(names, tensors, strict=True)
            ),
            weight_names=tuple(names),
            layer_part=self._layer_part,
            training=reference.training,
            modes=()
            if all(map(self._is_same_in_other_mode, examples))
            else tuple(part.training for part in self._parts.values()),
            slots=tuple((names.index(slot[0]), *slot[1:]) for slot in built.slots),
            keeps_edits=job.staging.strategy is Strategy.KEEP_EDITS,
            gradients=job.backward and self._can_learn(examples[0]),
            any_stream=False,
            parameters=self._signature.parameters,
            defaults=self._signature.defaults,
            forms=(),
            eager=EVERYWHERE,
            compiled=EVERYWHERE,
            sizes_drawn=tuple(self._sizes_drawn.items()),
            builds=tuple(self._builds.write(folder)),
        )

    def _settings(self) -> list[tuple[int, str, Any]]:
        return [
            (place, name, value)
            for place, part in enumerate(self._parts.values())
            for name, value in vars(part).items()
            if is_simple(value) and name != "training" and not name.startswith("_")
        ]

    def _required_settings(self, examples: list[SampledCall]) -> tuple[tuple[int, str, Any], ...]:
        """Not those that the calls change, nor a layer's number where it makes no difference."""
        read = JudgedCode(self._reference).names - {LAYER_INDEX}
        if not self._job.is_tried_in_model and any(map(self._depends_on_layer, examples)):
            self.notes.append(
                f"Its result depends on {LAYER_INDEX}, so it serves only the judged layer. "
                "`kettle optimize` tries it in the others."
            )
            read.add(LAYER_INDEX)
        return tuple(
            each
            for each in self._settings()
            if each in self._first_settings and (each[1] in read or not POSITION.search(each[1]))
        )

    def _depends_on_layer(self, call: SampledCall) -> bool:
        """A call with a cache cannot tell, as the cache has no other layer's entry."""
        if (layer := self._signature.layer) is None or any(call.in_object):
            return False
        other = copy.deepcopy(self._reference)
        for number in {0, layer + 1} - {layer}:
            for part in other.modules():
                if LAYER_INDEX in vars(part):
                    setattr(part, LAYER_INDEX, number)
            with contextlib.suppress(Exception):
                if self._error(other, call) > 2 * self._error(self._reference, call):
                    return True
        return False

    def _located(self, path: str) -> tuple[int, str]:
        parent, _, name = path.rpartition(".")
        return self._place(parent), name

    def _error(self, model: nn.Module, call: SampledCall) -> float:
        got, expected = (call_with(each, call.draw()) for each in (model, self._reference))
        pairs = zip(held_tensors(got), held_tensors(expected), strict=True)
        return max((relative_error(*pair) for pair in pairs), default=0.0)

    def _is_same_in_other_mode(self, call: SampledCall) -> bool:
        other = copy.deepcopy(self._reference).train(not self._reference.training)
        with contextlib.suppress(Exception):
            return self._error(other, call) <= 2 * self._error(self._reference, call)
        return False

    def _can_learn(self, call: SampledCall) -> bool:
        """Whether it works on the weights themselves, and on no copy that a step would outdate."""
        built, error = self._built, self._error(self._built.model, call)
        learnt = dict(self._reference.named_parameters())
        if (
            all(
                name
                and not transposed
                and member(built.model, name).shape == member(self._reference, source).shape
                for source, name, _, transposed in built.slots
            )
            and learnt.keys() <= built.parameters.keys()
        ):
            for name, weight in learnt.items():
                if is_wide_float(weight):
                    built.parameters[name].copy_(weight.mul_(1.25))
            if self._error(built.model, call) <= _MARGIN * error + TOLERANCES["fp32"]:
                return True
        self.notes.append("It works on copies of its weights, so gradients go to the original.")
        return False

    def _replays(self, call: SampledCall, tolerance: float) -> bool:
        inputs, model = call.draw(), self._built.model
        tensors = list({id(each): each for each in input_tensors(inputs).values()}.values())
        expected = held_tensors(call_with(model, call.draw()))
        got = replay_of(lambda: call_with(model, map_inputs(lambda t: t, inputs)), tensors)
        pairs = zip(held_tensors(got), expected, strict=True)
        return all(relative_error(*pair) <= tolerance / _MARGIN for pair in pairs)


@contextlib.contextmanager
def _noting_sizes() -> Iterator[dict[str, Any]]:
    answers: dict[str, Any] = {}

    def noting(name: str) -> Any:
        function = getattr(Popcorn, name)

        def noted(popcorn: Popcorn, *args: Any, **kwargs: Any) -> Any:
            return answers.setdefault(
                repr((name, args, kwargs)), function(popcorn, *args, **kwargs)
            )

        return noted

    with mock.patch.multiple(Popcorn, **{name: noting(name) for name in _SIZE_FUNCTIONS}):
        yield answers


def main() -> None:
    job: files.SurveyJob = pickle.loads(Path(JOB_FILE).read_bytes())
    target = enter(job)
    try:
        survey = KernelSurvey(job, target.device)
        with device_lock.hold(target.facts()), torch.no_grad():
            survey.write(Path(files.KERNEL_FOLDER))
    except StatusError as error:
        print(f"\n{SAYS}refused {error}", flush=True)
        sys.exit(1)
    except Exception as error:
        failure = describe_failure(error, job.candidate.code, on_cpu=False)
        print(f"\n{SAYS}failed {failure.message}", flush=True)
        raise


if __name__ == "__main__":
    main()
