"""A small decoder with a config, a mask, a key-value cache and a rotary function."""

import math
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Config:
    width: int = 32
    heads: int = 2
    layers: int = 3


class Cache:
    def __init__(self, layers):
        self.entries = [None] * layers

    def update(self, keys, values, layer):
        if self.entries[layer] is not None:
            old_keys, old_values = self.entries[layer]
            keys, values = torch.cat([old_keys, keys], 2), torch.cat([old_values, values], 2)
        self.entries[layer] = (keys, values)
        return keys, values


def turned(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rotary(q, k, cos, sin):
    return q * cos + turned(q) * sin, k * cos + turned(k) * sin


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * self.weight


class Attention(nn.Module):
    def __init__(self, config, layer_idx):
        super().__init__()
        self.config, self.layer_idx = config, layer_idx
        self.qkv = nn.Linear(config.width, 3 * config.width)

    def forward(self, x, angles, *, mask, cache):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = rotary(q, k, *angles)
        k, v = cache.update(k, v, self.layer_idx)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~mask, -math.inf)
        return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self, config, layer_idx):
        super().__init__()
        self.norm, self.attention = Norm(config.width), Attention(config, layer_idx)

    def forward(self, x, angles, **kwargs):
        return x + self.attention(self.norm(x), angles, **kwargs)


class Decoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.blocks = nn.ModuleList(Block(config, n) for n in range(config.layers))

    def forward(self, x, start, cache):
        positions = torch.arange(start + x.shape[1], device=x.device)
        size = self.config.width // self.config.heads
        angles = positions[start:, None] * torch.linspace(1, 0.1, size, device=x.device)
        mask = positions[start:, None] >= positions
        for block in self.blocks:
            x = block(x, (angles.cos(), angles.sin()), mask=mask, cache=cache)
        return x

    def generate(self, x, steps):
        cache, start = Cache(self.config.layers), 0
        for _ in range(1 + steps):
            x, start = self(x, start, cache)[:, -1:].contiguous(), start + x.shape[1]
        return x


if __name__ == "__main__":
    print("generating")
    Decoder(Config()).eval().generate(torch.randn(2, 9, 32), steps=5)
