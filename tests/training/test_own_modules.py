"""What the loop must do for any module."""

import torch
from torch import nn

import hpctl
from tests.ranks import weights_of


class Summed(nn.Module):
    def __init__(self, words, classes, apart=False):
        super().__init__()
        self.bag = nn.EmbeddingBag(words, 6)
        self.first, self.second = (nn.Parameter(torch.ones(6)) for _ in range(2))
        self.heads = nn.ModuleList(nn.Linear(6, count) for count in classes)
        self.apart = apart

    def forward(self, tokens, lengths):
        scale = self.first * 1 + self.second * 1 if self.apart else self.first + self.second
        return [head(self.bag(tokens) * scale) for head in self.heads]


def test_weights_that_are_added_are_clipped_once_even_with_gradients_off(config, tmp_path):
    def trained(apart):
        changes = {
            "output": tmp_path / str(apart),
            "model": {"name": "custom", "factory": Summed, "settings": {"apart": apart}},
            "train": {"max_epochs": 1, "optimizer": {"name": "sgd", "clip_norm": 0.01}},
            "study.arms": ["centralized"],
        }
        with torch.no_grad():
            return weights_of(hpctl.run(config, overrides=changes))

    torch.testing.assert_close(trained(False), trained(True), rtol=0, atol=0)
