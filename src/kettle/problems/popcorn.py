"""`popcorn_pri`: the global through which PopcornBench problems draw sizes and graphs.

Names and arguments are PopcornBench's. Whatever decides a shape comes from `Sizes`, so a trial
can draw new values while its shapes stay.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from kettle.problems.sizes import Pick, Sizes, derive_seed

_USUAL_BAND, _WIDE_BAND = (0.9, 1.1), (0.8, 1.2)
_DEGREE_SPREAD = 8


class Popcorn:
    def __init__(self) -> None:
        self.start(Sizes())

    def start(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.asked = False
        """Whether a size was asked for since `start`."""

    def jitter_int(
        self,
        default: int,
        *,
        min_ratio: float = 0.85,
        max_ratio: float = 1.15,
        minimum: int = 1,
        align: int = 1,
    ) -> int:
        self.asked = True
        return self._sizes.jitter(default, (min_ratio, max_ratio), minimum, align)

    def trial_int(self, low: int, high: int) -> int:
        low, high = sorted((low, high))
        return self._choose(range(low, high + 1), (low + high) // 2)

    def sample_input_mode(self, **_odds: float | None) -> str:
        if self._sizes.pick is Pick.ODD:
            return "awkward"
        return "wide" if self._sizes.pick in (Pick.SMALLEST, Pick.LARGEST) else "large_band"

    def trial_dim(
        self,
        center: int,
        name: str = "",
        *,
        mode: str | None = None,
        min_ratio: float | None = None,
        max_ratio: float | None = None,
        minimum: int = 1,
        align: int = 1,
        pair_attention: bool = False,
    ) -> int:
        self.asked = True
        mode = mode or self.sample_input_mode()
        band = (min_ratio or _USUAL_BAND[0], max_ratio or _USUAL_BAND[1])
        sizes = Sizes(Pick.ODD, self._sizes.seed) if mode == "awkward" else self._sizes
        return sizes.jitter(center, _WIDE_BAND if mode == "wide" else band, minimum, align, name)

    def sample_multihead_dims(
        self,
        num_heads_default: int,
        head_dim_default: int,
        *,
        head_choices: Sequence[int] = (4, 8, 16),
        dim_choices: Sequence[int] = (16, 32, 64),
    ) -> tuple[int, int]:
        def near(choices: Sequence[int], centre: int, reach: int) -> int:
            close = [size for size in choices if abs(size - centre) <= reach]
            return self._choose(sorted(close or choices), centre)

        return near(head_choices, num_heads_default, 8), near(dim_choices, head_dim_default, 32)

    def random_node_degrees(
        self, num_nodes: int, avg_degree: int, *, min_degree: int = 1, spread: int = _DEGREE_SPREAD
    ) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(self._sizes.seed, "degrees"))
        bounds = max(min_degree, avg_degree - spread), avg_degree + spread + 1
        return torch.randint(*bounds, (num_nodes,), generator=generator, device="cpu").to(
            torch.get_default_device(), torch.int32
        )

    def csr_row_ptr_from_degrees(self, degree: Tensor) -> Tensor:
        return torch.nn.functional.pad(degree.cumsum(0), (1, 0)).int()

    def random_csr_row_ptr(self, num_nodes: int, avg_degree: int) -> Tensor:
        return self.csr_row_ptr_from_degrees(self.random_node_degrees(num_nodes, avg_degree))

    def make_csr_graph(
        self,
        nodes: int,
        degree: int,
        features: int,
        *,
        jitter_nodes: bool = True,
        jitter_feat: bool = True,
        mode: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        nodes = self._dim(nodes, "num_nodes", mode) if jitter_nodes else nodes
        features = self._dim(features, "feat_dim", mode, align=8) if jitter_feat else features
        rows = self.random_csr_row_ptr(nodes, degree)
        columns = torch.randint(nodes, (int(rows[-1]),), dtype=torch.int32)
        return rows, columns, torch.randn(nodes, features)

    def make_csr_graph_with_edge_weights(
        self, nodes: int, degree: int, features: int, *, mode: str | None = None
    ) -> tuple[Tensor, ...]:
        rows, columns, values = self.make_csr_graph(nodes, degree, features, mode=mode)
        return rows, columns, torch.randn(len(columns)), values

    make_csr_fused_attention_value_graph = make_csr_graph_with_edge_weights

    def make_csr_degree_normalized_graph(
        self, nodes: int, degree: int, features: int, *, mode: str | None = None
    ) -> tuple[Tensor, ...]:
        rows, columns, values = self.make_csr_graph(nodes, degree, features, mode=mode)
        return rows, columns, values, columns.bincount(minlength=len(values)) + 1.0

    def make_csr_multihead_spmm_graph(
        self, nodes: int, degree: int, heads: int, head_dim: int, *, mode: str | None = None
    ) -> tuple[Tensor, ...]:
        rows, columns, _ = self.make_csr_graph(nodes, degree, 0, jitter_feat=False, mode=mode)
        heads, head_dim = self.sample_multihead_dims(heads, head_dim)
        weights = torch.randn(len(columns), heads)
        return rows, columns, weights, torch.randn(len(rows) - 1, heads, head_dim)

    def make_csr_scalar_edge_scores(
        self, nodes: int, degree: int, *, mode: str | None = None
    ) -> tuple[Tensor, Tensor]:
        rows = self.random_csr_row_ptr(self._dim(nodes, "num_nodes", mode), degree)
        return rows, torch.randn(int(rows[-1]))

    def make_csr_multihead_edge_scores(
        self, nodes: int, degree: int, heads: int, *, mode: str | None = None
    ) -> tuple[Tensor, Tensor]:
        rows, scores = self.make_csr_scalar_edge_scores(nodes, degree, mode=mode)
        return rows, torch.randn(len(scores), self.sample_multihead_dims(heads, 32)[0])

    def moe_dispatch_inputs(
        self, tokens: int, hidden: int, experts: int, *, mode: str | None = None
    ) -> list[Tensor]:
        """Hidden states, each token's expert, its place in that expert's queue, and the offsets."""
        tokens, hidden = self._moe_dims(tokens, hidden, mode)
        experts = self.trial_dim(experts, "num_experts", mode=mode, minimum=2)
        experts = max(2, min(experts, tokens))
        expert = torch.randint(experts, (tokens,))
        offsets = self.csr_row_ptr_from_degrees(expert.bincount(minlength=experts))
        place = expert.argsort(stable=True).argsort() - offsets[expert]
        return [torch.randn(tokens, hidden), expert.int(), place.int(), offsets]

    def moe_combine_inputs(
        self, tokens: int, hidden: int, fanout: int, *, mode: str | None = None
    ) -> list[Tensor | int]:
        """The experts' outputs, the token and the gate of each, and the number of tokens."""
        tokens, hidden = self._moe_dims(tokens, hidden, mode)
        fanout = self.trial_dim(fanout, "fanout", mode=mode)
        token = torch.randint(tokens, (tokens * fanout,), dtype=torch.int32)
        gates = torch.randn(tokens, fanout).softmax(-1).flatten()
        return [torch.randn(tokens * fanout, hidden), token, gates, tokens]

    def _moe_dims(self, tokens: int, hidden: int, mode: str | None) -> tuple[int, int]:
        return self._dim(tokens, "num_tokens", mode, 64), self._dim(hidden, "hidden_dim", mode, 16)

    def _dim(self, centre: int, name: str, mode: str | None, align: int = 1) -> int:
        if mode is None:
            return self.jitter_int(centre, align=align)
        return self.trial_dim(centre, name, mode=mode, align=align)

    def _choose(self, options: Sequence[int], centre: int) -> int:
        self.asked = True
        return self._sizes.choose(options, centre, (options[0], options[-1]))


popcorn_pri = Popcorn()
"""One for the process, so that a problem may import it. It starts at the default sizes."""
