"""Seeding the generators that a problem may draw from, and overruling the seeds that it sets."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy
import torch

from kettle.problems.sizes import derive_seed


def seed_everything(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def generator_states() -> object:
    """Equal before and after any code that draws nothing from the global generators."""
    on_gpu = torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None
    of_numpy = pickle.dumps(numpy.random.get_state())
    return random.getstate(), of_numpy, torch.get_rng_state().tolist(), on_gpu


@contextlib.contextmanager
def own_seeds_mixed_with(seed: int) -> Iterator[None]:
    """A `get_inputs` that seeds itself then draws new values from its own distribution."""

    def mixed(own: Any) -> Any:
        return derive_seed(seed, own) % 2**32 if isinstance(own, int) else own

    def mixing(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None, *rest, **more: function(mixed(seed), *rest, **more)

    class Generator(torch.Generator):
        def manual_seed(self, seed: int) -> Any:
            return super().manual_seed(mixed(seed))

    class RandomState(numpy.random.RandomState):
        def __init__(self, seed: Any = None) -> None:
            super().__init__(mixed(seed))

    class Random(random.Random):
        def __init__(self, seed: Any = None) -> None:
            super().__init__(mixed(seed))

    seeders = [
        *((owner, "manual_seed") for owner in (torch, torch.random)),
        *((numpy.random, name) for name in ("seed", "default_rng")),
        (random, "seed"),
        *((torch.cuda, name) for name in ("manual_seed", "manual_seed_all")),
    ]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(torch, "Generator", Generator))
        patches.enter_context(mock.patch.object(numpy.random, "RandomState", RandomState))
        patches.enter_context(mock.patch.object(random, "Random", Random))
        for owner, name in seeders:
            patches.enter_context(mock.patch.object(owner, name, mixing(getattr(owner, name))))
        yield
