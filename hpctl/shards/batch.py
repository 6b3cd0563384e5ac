"""What a model takes in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NO_LABEL = -1


@dataclass(frozen=True)
class Batch:
    """Reports packed end to end, with no padding."""

    tokens: NDArray[np.int64]
    offsets: NDArray[np.int64]  # [reports + 1]
    labels: NDArray[np.int64]  # [reports, tasks]; NO_LABEL if unknown, or new to the model
    keys: NDArray[np.uint64] | None = None  # each report's random stream, in training
