import torch


class Model(torch.nn.Module):
    """Add a residual, and apply RMSNorm."""

    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x, residual):
        hidden = x + residual
        mean_square = hidden.pow(2).mean(-1, keepdim=True)
        return hidden * torch.rsqrt(mean_square + 1e-6) * self.weight


def get_init_inputs():
    return [1024]


def get_inputs():
    rows = popcorn_pri.jitter_int(1024)
    return [torch.randn(rows, 1024), torch.randn(rows, 1024)]
