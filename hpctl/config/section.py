"""What all sections of the config share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationInfo,
)

# The results use these words for the pooled registries or span types, and for the mean over tasks.
POOLED = "all"
MEAN = "mean"
# The task that stands for all of a report's codes at once, in autocoding.
WHOLE_REPORT = "report"


def beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _distinct(names: Sequence[str]) -> Sequence[str]:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"'{name}' is listed twice")
    return names


InputPath = Annotated[Path, AfterValidator(beside_config)]
Distinct = AfterValidator(_distinct)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )
