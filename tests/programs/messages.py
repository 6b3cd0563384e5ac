"""Check each way of talking in a group, with messages cut into many chunks."""

import numpy as np
import torch

from hpctl.parallel import group
from hpctl.parallel.gradients import open_gradient_sum
from hpctl.parallel.job import job

group.CHUNK_BYTES, group._SMALL_BYTES = 7, 3
payload = bytes(range(100))

with job() as world:
    assert world.size == 3
    assert world.broadcast(payload if world.rank == 2 else b"", root=2) == payload
    if world.rank == 0:
        world.send(payload, 1)
    if world.rank == 1:
        assert world.receive(0) == payload
    assert world.gather({"é\n": world.rank}) == [{"é\n": rank} for rank in range(3)]
    assert world.concatenate(np.full((world.rank, 2), world.rank)).tolist() == [
        [1, 1],
        [2, 2],
        [2, 2],
    ]

    # Of 100,000 rows, the ranks touch none, row 5 twice, and rows 5 and 70,000.
    table = torch.zeros(100_000, 4, requires_grad=True)
    rows = torch.tensor([[], [5, 5], [70_000, 5]][world.rank], dtype=torch.long)
    torch.nn.functional.embedding(rows, table, sparse=True).sum().backward()
    with open_gradient_sum(world, "torch", torch.device("cpu")) as gradient_sum:
        gradient_sum([table])
    assert table.grad.indices().tolist() == [[5, 70_000]]
    assert table.grad.values().tolist() == [[3] * 4, [1] * 4]
    assert gradient_sum.bytes_summed == 2 * 4 * 4 + 100_000 // 8  # two rows, and a bit a row
