import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hpctl.kernels.conv_pool import conv_pool
from hpctl.kernels.jit import set_kernel_threads
from tests.ranks import ROOT, run

WORDS = 30


def inputs(lengths, widths, filters, dim, seed=0):
    random = torch.Generator().manual_seed(seed)
    return (
        torch.randn(WORDS, dim, generator=random),
        torch.randn(filters, sum(widths), dim, generator=random),
        widths,
        torch.randint(WORDS, (sum(lengths),), generator=random),
        torch.tensor(np.cumsum([0, *lengths])),
    )


def outputs_and_gradients(embeddings, filters, widths, tokens, offsets, fast):
    embeddings, filters = embeddings.clone().requires_grad_(), filters.clone().requires_grad_()
    best = conv_pool(embeddings, filters, widths, tokens, offsets, fast=fast)
    upstream = torch.randn(best.shape, generator=torch.Generator().manual_seed(1)).relu()
    best.backward(upstream)
    return best.detach(), embeddings.grad.to_dense(), filters.grad


def by_brute_force(embeddings, filters, widths, tokens, offsets):
    rows = []
    for report in tokens.split(offsets.diff().tolist()):
        row = []
        for width, taps in zip(widths, filters.split(widths, dim=1), strict=True):
            best = torch.full([len(filters)], -torch.inf)
            for centre in range(len(report)):
                window = torch.zeros(len(filters))
                for j, t in enumerate(range(centre - (width - 1) // 2, centre + width // 2 + 1)):
                    if 0 <= t < len(report):
                        window += taps[:, j] @ embeddings[report[t]]
                best = torch.maximum(best, window)
            row.append(best)
        rows.append(torch.cat(row))
    return torch.stack(rows)


def test_the_reference_follows_the_stated_edges():
    arguments = inputs([0, 1, 2, 9], [1, 2, 3, 4, 5], filters=3, dim=4)
    torch.testing.assert_close(conv_pool(*arguments, fast=False), by_brute_force(*arguments))


@given(
    lengths=st.lists(st.integers(0, 40), max_size=6),
    widths=st.lists(st.sampled_from([1, 3, 4, 5, 32]), min_size=1, max_size=3),
    filters=st.integers(1, 40),
    dim=st.integers(1, 20),
    seed=st.integers(0, 100),
)
def test_fast_outputs_and_gradients_match_the_reference(lengths, widths, filters, dim, seed):
    arguments = inputs(lengths, widths, filters, dim, seed)
    fast, reference = (outputs_and_gradients(*arguments, fast) for fast in (True, False))
    torch.testing.assert_close(fast, reference, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_the_first_of_equal_windows_wins(fast):
    embeddings = torch.ones(3, 2, requires_grad=True)
    tokens, offsets = torch.tensor([2, 0, 1]), torch.tensor([0, 3])
    conv_pool(embeddings, torch.ones(1, 1, 2), [1], tokens, offsets, fast=fast).sum().backward()
    assert embeddings.grad.to_dense()[:, 0].tolist() == [0, 0, 1]


def test_a_report_does_not_depend_on_its_batch():
    embeddings, filters, widths, tokens, offsets = inputs([20, 3, 50], [3, 4, 5], 21, 17)
    together = conv_pool(embeddings, filters, widths, tokens, offsets, fast=True)
    alone = conv_pool(embeddings, filters, widths, tokens[20:23], torch.tensor([0, 3]), fast=True)
    assert torch.equal(together[1], alone[0])


def test_the_thread_count_changes_no_bit():
    arguments, results = inputs([60] * 9, [3, 4, 5], 100, 33), []
    for threads in (3, 1):
        set_kernel_threads(threads)
        results.append(outputs_and_gradients(*arguments, fast=True))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_token_outside_the_vocabulary_is_refused():
    embeddings, filters, widths, tokens, offsets = inputs([4], [3], 2, 2)
    with pytest.raises(IndexError):
        conv_pool(embeddings, filters, widths, tokens + WORDS, offsets, fast=True)


def test_the_reference_takes_other_dtypes():
    embeddings, filters, *rest = inputs([5, 8], [3, 4], 2, 3)
    filters = filters.double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda f: conv_pool(embeddings.double(), f, *rest, fast=False), filters
    )


def test_a_processor_with_narrow_vectors_agrees_too(tmp_path):
    program = (
        "from tests.kernels.test_conv_pool import *; from hpctl.kernels.simd import LANES\n"
        "assert LANES == 4; arguments = inputs([9, 0, 30], [4], 11, 7)\n"
        "torch.testing.assert_close(*(conv_pool(*arguments, fast=fast) for fast in (True, False)))"
    )
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = run([sys.executable, "-c", program], env=environment, cwd=ROOT)
    assert result.returncode == 0, result.stderr
