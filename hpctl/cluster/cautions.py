"""Warnings about a job: what may well be a mistake, but cannot be known from a login node."""

from __future__ import annotations

import os
import re
import runpy
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from hpctl.cluster.site import Site

# By name, since a disk of the login node may well be exported to the others.
NODE_LOCAL = ("/tmp", "/var/tmp", "/dev/shm", "/run", "/local", "/scratch/local", "/mnt/bb")
_ACCOUNT_OPTIONS = {"slurm": "-A|--account", "pbs": "-A", "lsf": "-P"}
_GPU_OPTION = re.compile(r"(^|\s)(--gpus|-G\b|-gpu\b|--gres[= ]\S*gpu)|\bngpus\w*=[1-9]")
# For each build of torch: its name, its variable in torch.version, and its kind of device.
_BUILDS = {
    "cuda": ("CUDA", "cuda", "cuda"),
    "rocm": ("ROCm", "hip", "cuda"),
    "xpu": ("XPU", "xpu", "xpu"),
}


def about_account(site: Site) -> Iterator[str]:
    option = re.compile(rf"(^|\s)({_ACCOUNT_OPTIONS[site.scheduler]})")
    inherited = site.scheduler == "slurm" and os.environ.get("SBATCH_ACCOUNT")
    given = site.account or inherited or any(map(option.search, site.directives))
    if site.needs_account and not given:
        yield "The job names no account, and this site charges every job to one. Give --account."


def _torch_builds() -> list[str]:
    """The GPUs that this Python's torch is built for.

    torch is not imported, since that may need modules that only the job loads.
    """
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return []
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return [build for build, (_, variable, _) in _BUILDS.items() if version.get(variable)]


def about_gpus(site: Site, device: str) -> Iterator[str]:
    """``device`` is as ``train.device``."""
    kind = device.partition(":")[0]
    fitting = [build for build, (_, _, its_kind) in _BUILDS.items() if its_kind == kind]
    if site.gpus and fitting and site.gpus not in fitting:
        yield f"The device is {kind}, and this site's GPUs are of another kind. Set it to auto."
    if site.gpus:
        fitting = [site.gpus]
    elif not fitting and any(map(_GPU_OPTION.search, [site.launcher, *site.directives])):
        fitting = list(_BUILDS)
    if not fitting:
        return
    builds = _torch_builds()
    if not set(builds) & set(fitting):
        found = f"built for {_BUILDS[builds[0]][0]}" if builds else "CPU-only"
        wanted = " or ".join(_BUILDS[build][0] for build in fitting)
        yield (
            f"The job asks for GPUs, and this Python's torch is {found}, so it cannot use them. "
            f"Submit with a torch that is built for {wanted}."
        )


def about_places(paths: Mapping[str, Path]) -> Iterator[str]:
    """``paths`` are those that the job's nodes must reach, by what a user calls them."""
    for root in NODE_LOCAL:
        real = Path(root).resolve()
        names = [name for name, path in paths.items() if path.resolve().is_relative_to(real)]
        if names:
            yield (
                f"{root} is node-local as a rule, so the job's nodes may not see "
                f"{', '.join(names)}. Use a file system that every node mounts."
            )


def about_patient_data(site: Site) -> Iterator[str]:
    if not site.takes_patient_data:
        yield (
            "This site is not meant for patient data. If the job reads any, use --site "
            "frontier-spi at OLCF, or another machine that is approved for it."
        )
