"""How like a report is to each label's own names. Nothing in this is learnt."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hpctl.data.shards.batch import Batch
from hpctl.data.text.lexicon import TermCounter, unit_rows
from hpctl.models.base import Terms


class NameScores:
    def __init__(self, terms: Terms) -> None:
        assert terms.lexicon
        self._count = TermCounter(terms.lexicon, terms.vocabulary)
        self._weights = terms.lexicon.weights
        named = sparse.vstack([terms.lexicon.named(*each) for each in terms.labels.items()])
        self._labels = sparse.csr_array(unit_rows(named.multiply(self._weights)).T)

    def __call__(self, batch: Batch) -> NDArray[np.float32]:
        """[reports, classes]: cosines."""
        reports = unit_rows(self._count(batch.tokens, batch.offsets).multiply(self._weights))
        return np.asarray((reports @ self._labels).toarray(), np.float32)
