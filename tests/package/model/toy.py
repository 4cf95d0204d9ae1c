"""A model whose parts sleep, so that a kernel's gain does not depend on the machine."""

import time

import torch
from torch import nn


class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(16) + 0.5)

    def forward(self, x):
        time.sleep(0.06 * (len(x) > 1))
        return (x * self.weight).tanh()


class Damp(nn.Module):
    """As GPT-2 can, it scales by its layer's number."""

    def __init__(self, layer_idx):
        super().__init__()
        self.layer_idx = layer_idx

    def forward(self, x):
        time.sleep(0.002)
        return x.sin() / (1 + self.layer_idx)


class Shift(nn.Module):
    def forward(self, x):
        time.sleep(0.01)
        return x.cos() + x


class Wave(Damp):
    pass


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.smooth, self.shift = Smooth(), Shift()
        self.damps = nn.ModuleList(map(Damp, range(2)))
        self.waves = nn.ModuleList(map(Wave, range(2)))

    def forward(self, x):
        x = self.shift(self.smooth(x))
        if not x.is_contiguous():
            # As an operator does that has a fast path for only one layout.
            time.sleep(0.05)
        for layer in (*self.damps, *self.waves):
            x = layer(x)
        return x


def run(model):
    for rows in (8, 1):
        model(torch.randn(rows, 16))


if __name__ == "__main__":
    run(Toy().eval())
