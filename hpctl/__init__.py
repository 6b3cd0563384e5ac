"""Train models on pathology reports across registries, without moving the reports.

The names in ``__all__`` are the public API. Every submodule is private.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from hpctl.errors import UserError
from hpctl.version import __version__

if TYPE_CHECKING:
    from hpctl.predicting.api import Classifier, Tagger

__all__ = ["UserError", "__version__", "load_model", "run"]


def run(config: str | Path, *, overrides: Mapping[str, object] | None = None) -> Path:
    """Run the study that the file ``config`` describes, and return its output folder.

    ``overrides`` maps dotted keys to values, as ``--set`` does. Under an MPI launcher every rank
    makes this call. A mistake in the config or the data raises `UserError`.
    """
    from hpctl.parallel.job import job

    with job() as world:
        from hpctl.study.stages import run_stages

        return run_stages(world, Path(config), overrides or {})


def load_model(bundle: str | Path, *, device: str = "auto") -> Classifier | Tagger:
    """Load a bundle, such as ``runs/study/models/cyclic-public``, to call ``predict(texts)`` on.

    It needs no config and no MPI.
    """
    from hpctl.predicting.api import load

    return load(Path(bundle), device)
