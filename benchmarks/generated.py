"""Reports of random words, as long and as varied as real ones. They serve for timing only.

The constants are fitted to the TCGA reports: 730 tokens a report after the cut at 1,500, and about
2,200 distinct tokens in 32 reports and 4,700 in 128.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import yaml
from numpy.typing import NDArray

from hpctl.storage import write_csv

# Those of Alawad et al.
CLASSES = {"site": 70, "subsite": 313, "laterality": 7, "behavior": 4, "histology": 543, "grade": 9}
_WORDS, _EXPONENT, _SHIFT = 100_000, 1.7, 21
_AT_ONCE = 1000


def zipf(count: int, exponent: float, shift: float) -> NDArray[np.float64]:
    weights = (np.arange(count) + shift) ** -exponent
    return weights / weights.sum()


def generate(reports: int, mean_words: int = 800) -> Iterator[tuple[list[str], list[str]]]:
    """Each report's words and labels. The first reports hold every class between them."""
    random = np.random.default_rng(0)
    spellings = islice(map("".join, product(ascii_lowercase, repeat=5)), _WORDS)
    words, chances = (
        random.permutation(np.array(list(spellings), object)),
        zipf(_WORDS, _EXPONENT, _SHIFT),
    )
    for first in range(0, reports, _AT_ONCE):
        numbers = np.arange(first, min(first + _AT_ONCE, reports))
        lengths = random.gamma(1.6, mean_words / 1.6, len(numbers)).astype(int) + 1
        texts = np.split(random.choice(words, lengths.sum(), p=chances), lengths.cumsum()[:-1])
        labels = [
            np.where(
                numbers < count, numbers, random.choice(count, len(numbers), p=zipf(count, 1.5, 2))
            )
            for count in CLASSES.values()
        ]
        for text, codes in zip(texts, np.transpose(labels).tolist(), strict=True):
            yield text.tolist(), [f"K{code}" for code in codes]


def write_study(folder: Path, reports: int, tiny: bool) -> Path:
    """Write the reports and a config for them. Returns the config's path."""
    rows = (
        [str(number), f"registry-{number % 4}", " ".join(words), *labels]
        for number, (words, labels) in enumerate(generate(reports, 40 if tiny else 800))
    )
    write_csv(folder / "reports.csv", ["id", "registry", "text", *CLASSES], rows)
    columns = {"id": "id", "case": "id", "registry": "registry"}
    for task, count in CLASSES.items():
        write_csv(folder / f"{task}.csv", ["code"], ([f"K{code}"] for code in range(count)))
    data = {"reports": "reports.csv", "columns": columns, "tasks": list(CLASSES)}
    study = {
        "data": {**data, "code_lists": {task: f"{task}.csv" for task in CLASSES}},
        "model": {"embedding_dim": 12, "filters": 20} if tiny else {},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    return folder / "study.yaml"
