import pytest
import torch

from hpctl.config.schema import Optimizer
from hpctl.training.optimizers import Stepper


@pytest.mark.parametrize(
    "name, oracle",
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.01)),
        ("adam", lambda weights: torch.optim.Adam(weights, 0.1, eps=1e-6, weight_decay=0.01)),
    ],
)
def test_clipped_sparse_steps_match_torch_on_dense_gradients(name, oracle):
    random = torch.Generator().manual_seed(0)
    ours = [torch.randn(9, 3, generator=random), torch.randn(4, generator=random)]
    theirs = [weight.clone() for weight in ours]
    stepper, optimizer = (
        Stepper(ours, Optimizer(name=name, weight_decay=0.01, clip_norm=3)),
        oracle(theirs),
    )
    for _ in range(20):
        rows, values = (
            torch.randint(9, (1, 4), generator=random),
            torch.randn(4, 3, generator=random),
        )
        ours[0].grad = torch.sparse_coo_tensor(rows, values, (9, 3), check_invariants=True)
        ours[1].grad = torch.randn(4, generator=random)
        for weight, twin in zip(ours, theirs, strict=True):
            twin.grad = weight.grad.to_dense().clone()
        stepper.step(0.1)
        torch.nn.utils.clip_grad_norm_(theirs, 3)
        optimizer.step()
    torch.testing.assert_close(ours, theirs)
