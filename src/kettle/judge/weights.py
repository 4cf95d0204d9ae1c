"""A model's tensors by name, and the spec from which a runner builds the same ones."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import cloudpickle
import torch

from kettle.judge.dtypes import as_numbers, is_wide_float, same_bits
from kettle.judge.matching import Entry
from kettle.problems.loading import Problem, problem_code
from kettle.problems.seeding import seed_everything
from kettle.problems.sizes import Sizes
from kettle.runtime.constructing import is_plain

_SAMPLE_SIZE = 8
# A buffer of ones under another name may be a mask, or a way to write a sum as a product.
_GAIN = re.compile(r"(scales?|gain|gamma|weight)$")


@dataclass(frozen=True)
class WeightSpec:
    init_inputs: bytes
    seed: int
    training: bool
    dtype: torch.dtype
    entries: list[Entry]
    """All of the reference's tensors, as the seed made them."""
    values: dict[str, torch.Tensor]
    """All that a `state_dict` holds, and whatever else is random."""
    redrawn: frozenset[str]
    by_name_only: frozenset[str]
    """Second names of tied weights, and buffers that no seed moves: those may take any form."""


def named_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers, and tensors that are plain attributes."""
    found: dict[str, torch.Tensor] = {
        **dict(model.named_parameters()),
        **dict(model.named_buffers()),
    }
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                found[f"{prefix}.{name}".lstrip(".")] = value
    unique = {id(tensor): (name, tensor) for name, tensor in reversed(found.items())}
    return {name: tensor for name, tensor in reversed(unique.values()) if is_plain(tensor)}


def entry_of(name: str, tensor: torch.Tensor) -> Entry:
    flat = tensor.detach().reshape(-1)
    sample = as_numbers(flat[:: len(flat) // _SAMPLE_SIZE + 1]).flatten()
    return Entry(name, tuple(tensor.shape), tuple(sample.tolist()))


def make_ready(model: torch.nn.Module, spec: WeightSpec, device: torch.device) -> None:
    model.to(device)
    if spec.dtype is not torch.float32:
        convert_floats(model, spec.dtype)
    if not spec.training:
        model.eval()


def convert_floats(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """As `model.to(dtype)`, but weights in fp8 or fp4 stay as the problem chose them."""
    if any(t.is_floating_point() and t.itemsize == 1 for t in named_tensors(model).values()):
        model._apply(lambda each: each.to(dtype) if is_wide_float(each) else each)
    else:
        model.to(dtype)


class WeightSource:
    """Builds a problem's `Model` on the host, and notes the weights that it then has."""

    def __init__(self, problem: Problem, dtype: torch.dtype) -> None:
        self._problem = problem
        self._dtype = dtype
        self._seeded: set[str] | None = None
        self._usual: dict[str, torch.Tensor] = {}
        """The values under seed 0, until those under another have been compared with them."""

    def draw(
        self, sizes: Sizes, seed: int, training: bool, redraw: bool = False
    ) -> tuple[WeightSpec, torch.nn.Module]:
        init_inputs, model = self._construct(sizes, seed)
        tensors = named_tensors(model)
        entries = [entry_of(name, tensor) for name, tensor in tensors.items()]
        parameters, buffers = dict(model.named_parameters()), dict(model.named_buffers()).keys()
        # Parameters are shared whether they are seeded or not, and finding out builds a model.
        must_know = redraw or tensors.keys() - parameters
        seeded = self._seeded_names(tensors, sizes, seed) if tensors and must_know else set()
        redrawn = _redraw(tensors, seeded, buffers) if redraw else frozenset()
        shared = seeded | redrawn | parameters.keys()
        by_name_only = (tensors.keys() & buffers) - shared
        shared |= by_name_only
        values = {name: t.detach().clone() for name, t in tensors.items() if name in shared}
        # A candidate may hold tied weights apart, each under its own name.
        first_names = {id(tensor): name for name, tensor in tensors.items()}
        for name, tensor in model.named_parameters(remove_duplicate=False):
            if name not in tensors and id(tensor) in first_names:
                values[name] = values[first_names[id(tensor)]]
                entries.append(Entry(name, tuple(tensor.shape), (), is_literal=True))
                by_name_only.add(name)
        if self._seeded is None and (sizes, seed) == (Sizes(), 0):
            self._usual = values
        spec = WeightSpec(
            init_inputs,
            seed,
            training,
            self._dtype,
            entries,
            values,
            redrawn,
            frozenset(by_name_only),
        )
        return spec, model

    def _construct(self, sizes: Sizes, seed: int) -> tuple[bytes, torch.nn.Module]:
        arguments = self._problem.init_inputs(sizes, seed)
        with problem_code("Building the reference"), torch.no_grad():
            pickled = cloudpickle.dumps(arguments)
            seed_everything(seed)
            model = self._problem.module.Model(*arguments)
        self._problem.load_weights(model)
        return pickled, model

    def _seeded_names(self, tensors: dict[str, torch.Tensor], sizes: Sizes, seed: int) -> set[str]:
        """The tensors that come out differently under two seeds, at the usual sizes."""
        if self._seeded is None:
            by_seed, self._usual = {0: self._usual} if self._usual else {}, {}
            if sizes == Sizes():
                by_seed[seed] = tensors
            for other in (0, 1):
                if len(by_seed) < 2 and other not in by_seed:
                    by_seed[other] = named_tensors(self._construct(Sizes(), other)[1])
            first, second = by_seed.values()
            self._seeded = {n for n, t in first.items() if not same_bits(t, second.get(n, t))}
        return self._seeded


def may_be_redrawn(buffer_name: str) -> bool:
    return buffer_name.endswith("running_var") or bool(_GAIN.search(buffer_name))


def _redraw(
    tensors: dict[str, torch.Tensor], seeded: set[str], buffers: Collection[str]
) -> frozenset[str]:
    """Move what training would move and the seed does not: a weight of ones, a zero bias."""
    gains = {
        n
        for n in buffers
        if _GAIN.search(n) and n in tensors and is_wide_float(tensors[n]) and tensors[n].eq(1).all()
    }
    names = frozenset(
        name
        for name, tensor in tensors.items()
        if name not in seeded
        and is_wide_float(tensor)
        and (
            tensor.requires_grad or name.endswith(("running_mean", "running_var")) or name in gains
        )
    )
    for name in sorted(names):
        tensor = tensors[name].data
        if tensor.any():
            tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
        else:
            tensor.normal_(0, 0.25)
    return names
