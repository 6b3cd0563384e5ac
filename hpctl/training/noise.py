"""Randomness that nobody can predict, and the Gaussian mechanism in fixed point."""

from __future__ import annotations

import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray
from scipy.special import ndtri

# A release is in whole units of one over this, so no low bit of a float can show what was noised.
GRID = 2**20


class SecretRandom:
    """The key stream of ChaCha20. Never key it by a study's seed, which every registry knows."""

    def __init__(self, key: bytes | None = None) -> None:
        """By default the key is from the operating system, and is gone with this object."""
        cipher = algorithms.ChaCha20(key or secrets.token_bytes(32), nonce=bytes(16))
        self._stream = Cipher(cipher, mode=None).encryptor()

    def bits(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._stream.update(bytes(8 * count)), "<u8")

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Strictly between 0 and 1."""
        return ((self.bits(count) >> np.uint64(12)) + 0.5) / 2.0**52

    def normal(self, count: int) -> NDArray[np.float64]:
        return np.asarray(ndtri(self.uniform(count)))


def noised(sums: NDArray[np.float64], sensitivity: float, multiplier: float) -> NDArray[np.int64]:
    """The sums on the grid, with fresh noise of ``multiplier`` times their sensitivity.

    One case moves the sums by at most ``sensitivity``, and the rounding of each by under one more.
    """
    deviation = multiplier * (sensitivity * GRID + math.sqrt(sums.size))
    noise = deviation * SecretRandom().normal(sums.size).reshape(sums.shape)
    return np.rint(sums * GRID).astype(np.int64) + np.rint(noise).astype(np.int64)
