"""Whether a sampler's tokens could have come from the reference's distribution.

No kernel can repeat the reference's random numbers. But the reference hands `torch.multinomial`
the very distribution that each row's token must come from.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FALSE_ALARM = 1e-8
# A token that is this nearly as likely as the last one kept may be kept in its place.
_TIE = 0.99


class _SeenDistribution(TorchFunctionMode):
    weights: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.multinomial, Tensor.multinomial):
            self.weights = args[0].flatten().double()
        return func(*args, **(kwargs or {}))


def check(run: Callable[..., Tensor], samples: Tensor, inputs: Sequence[Any]) -> None:
    """Fails an `assert`. The first input has the probabilities, a row for each sample."""
    by_likelihood, by_index = [], []
    chances = torch.rand(len(samples), device="cpu", generator=torch.Generator().manual_seed(0))
    for row, (token, chance) in enumerate(zip(samples.tolist(), chances.tolist(), strict=True)):
        probs = inputs[0][row]
        assert 0 <= token < len(probs), f"row {row} has the token {token}, which does not exist"
        weights = _distribution(run, [_row(each, row) for each in inputs])
        is_kept = probs[token] >= _TIE * probs[weights > 0].min()
        assert is_kept, f"row {row} has the token {token}, which the reference never samples"
        # Where in its distribution a token lies is uniform, in whatever order tokens are put.
        weight, earlier = weights[token], weights[:token]
        ahead = weights[weights > weight].sum() + earlier[earlier == weight].sum()
        by_likelihood.append(float(ahead + chance * weight))
        by_index.append(float(earlier.sum() + chance * weight))
    # The Dvoretzky-Kiefer-Wolfowitz inequality.
    limit = math.sqrt(math.log(2 / _FALSE_ALARM) / (2 * max(len(samples), 1)))
    for order, places in (("likelihood", by_likelihood), ("index", by_index)):
        distance = _distance_from_uniform(places)
        assert distance <= limit, (
            f"the samples are biased by {order}: their Kolmogorov-Smirnov distance from the "
            f"reference's distribution is {distance:.2f}, and chance explains {limit:.2f}"
        )


def _row(value: Any, row: int) -> Any:
    return value[row : row + 1] if isinstance(value, Tensor) and value.dim() else value


def _distribution(run: Callable[..., Tensor], inputs: list[Any]) -> Tensor:
    with _SeenDistribution() as seen:
        token = run(*inputs).flatten()
    if seen.weights is None:
        certain: Tensor = torch.nn.functional.one_hot(token[0], inputs[0].shape[-1])
        return certain.double()
    weights: Tensor = seen.weights
    return weights / weights.sum()


def _distance_from_uniform(places: list[float]) -> float:
    count = len(places)
    gaps = (max(p - n / count, (n + 1) / count - p) for n, p in enumerate(sorted(places)))
    return max(gaps, default=0.0)
