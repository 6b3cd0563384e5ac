"""Named sets of defaults. What a config states itself always wins."""

from __future__ import annotations

from typing import Any

# Chosen on TCGA's validation split. docs/results.md has what each part adds.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "tuned": {
        "model": {
            "max_tokens": 4000,
            "embedding_dim": 128,
            "dropout": 0.3,
            "bag_dim": 300,
            "calibrated_loss": True,
        },
        "train": {"hop_epochs": 0.25, "average_epochs": 3},
    },
}
