"""HiSAN in plain PyTorch on padded batches: the baseline and the oracle."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpctl.models.hisan import Block, HiSAN


class PlainBlock(nn.Module):
    """A copy of one of hpctl's blocks, with each head's columns side by side."""

    def __init__(self, block: Block, dropout: float, locality: float = 0) -> None:
        super().__init__()
        self.dim, self.heads = block.pooling.shape
        self.dropout = nn.Dropout(dropout)
        slopes = torch.linspace(locality, locality / 4, self.heads)[:, None, None]
        self.register_buffer("slopes", slopes, persistent=False)
        self.pooling = nn.Parameter(block.pooling.detach().T[:, None].contiguous())
        self.maps = nn.ModuleList()
        order = torch.arange(len(block.bias)).view(3, self.dim, self.heads).mT
        for rows in order.flatten(1):
            layer = nn.Linear(block.weight.shape[1], len(rows))
            layer.load_state_dict({"weight": block.weight[rows], "bias": block.bias[rows]})
            self.maps.append(layer)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, inside: Tensor) -> Tensor:
        scores = queries @ keys.mT / self.dim**0.5
        if keys is not values and self.slopes.any():
            places = torch.arange(keys.shape[2], device=keys.device)
            scores = scores - self.slopes * (places[:, None] - places).abs()
        weights = scores.masked_fill(~inside[:, None, None], -torch.inf).softmax(dim=-1)
        return self.dropout(weights) @ values

    def forward(self, members: Tensor, inside: Tensor) -> Tensor:
        queries, keys, values = (
            functional.elu(layer(members)).unflatten(2, (self.heads, self.dim)).transpose(1, 2)
            for layer in self.maps
        )
        attended = self._attend(queries, keys, values, inside)
        return self.dropout(self._attend(self.pooling, attended, attended, inside).flatten(1))


class PlainHiSAN(nn.Module):
    """With a model's weights. Its tokens count from 1, and lines of nothing but 0 are skipped."""

    def __init__(self, model: HiSAN) -> None:
        super().__init__()
        settings = model.settings
        self.line_tokens, self.counts = settings.line_tokens, model.heads.counts
        rows = functional.pad(model.word_rows(), (0, 0, 1, 0))
        self.embedding = nn.Embedding.from_pretrained(rows, freeze=False, padding_idx=0)
        self.words = PlainBlock(model.words, settings.dropout, settings.locality)
        self.lines = PlainBlock(model.lines, settings.dropout)
        self.heads = nn.Linear(model.vector_size, sum(self.counts))
        self.heads.load_state_dict(model.heads.state_dict())
        with torch.no_grad():  # these read the vectors that the blocks give
            order = torch.arange(model.vector_size).view_as(model.lines.pooling).T.flatten()
            for layer in (*self.lines.maps, self.heads):
                layer.weight.copy_(layer.weight[:, order])
        self.to(model.device)

    def forward(self, padded: Tensor) -> list[Tensor]:
        padded = functional.pad(padded, (0, -padded.shape[1] % self.line_tokens))
        tokens = padded.unflatten(1, (-1, self.line_tokens))  # [reports, lines, words]
        is_line = tokens[:, :, 0] != 0
        filled = self.words(self.embedding(tokens[is_line]), tokens[is_line] != 0)
        lines = filled.new_zeros(*is_line.shape, filled.shape[1])
        lines[is_line] = filled
        return list(self.heads(self.lines(lines, is_line)).split(self.counts, dim=1))
