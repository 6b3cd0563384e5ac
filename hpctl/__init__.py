"""Train models on pathology reports across registries, without moving the reports.

The names in ``__all__`` are the public API. Every submodule is private.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from hpctl.errors import UserError
from hpctl.version import __version__

__all__ = ["UserError", "__version__", "run"]


def run(config: str | Path, *, overrides: Mapping[str, object] | None = None) -> Path:
    """Run the study that the file ``config`` describes, and return its output folder.

    ``overrides`` maps dotted keys to values, as ``--set`` does. Under an MPI launcher every rank
    makes this call. A mistake in the config or the data raises `UserError`.
    """
    from hpctl.parallel.job import job

    with job() as world:
        from hpctl.study.stages import run_stages

        return run_stages(world, Path(config), overrides or {})
