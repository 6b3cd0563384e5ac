"""Small convolutions, run on any back end and device."""

import numpy as np
import torch

from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.packing import pack

WORDS = 30
# Lengths, widths, filters and dim: nothing, the edges, and sizes on both sides of Triton's tiles.
CASES = [
    ([], [3], 2, 2),
    ([0], [1], 1, 1),
    ([0, 1, 2, 9], [1, 2, 32], 3, 4),
    ([32, 33, 0, 100, 5], [3, 4, 5], 70, 16),
    ([6] * 17, [4], 64, 5),
]


def inputs(lengths, widths, filters, dim, seed=0):
    random = torch.Generator().manual_seed(seed)
    return (
        torch.randn(WORDS, dim, generator=random),
        torch.randn(filters, sum(widths), dim, generator=random),
        widths,
        torch.randint(WORDS, (sum(lengths),), generator=random),
        torch.tensor(np.cumsum([0, *lengths])),
    )


def outputs(embeddings, filters, widths, tokens, offsets, *how):
    packed = pack(tokens.numpy(), offsets.numpy(), len(embeddings), max(widths), filters.device)
    return conv_pool(embeddings, filters, widths, packed, *how)


def outputs_and_gradients(embeddings, filters, *rest, device="cpu"):
    weights = [each.to(device, copy=True).requires_grad_() for each in (embeddings, filters)]
    best = outputs(*weights, *rest)
    upstream = torch.randn(best.shape, generator=torch.Generator().manual_seed(1)).relu()
    gradients = torch.autograd.grad(best, weights, upstream.to(device))
    return [each.detach().cpu().to_dense() for each in (best, *gradients)]
