"""Run a config with each set of overrides, and list the shards that this rank opened for each."""

import json
import sys
from pathlib import Path

import h5py
import pytest
from mpi4py import MPI

import hpctl
from tests.report.sketching import sketch_figures

sketch_figures(pytest.MonkeyPatch())
opened = set()
sys.addaudithook(lambda event, arguments: event == "open" and opened.add(str(arguments[0])))
# HDF5 opens its files in C, out of the audit hook's sight.
open_file = h5py.File.__init__


def watched(self, name, *arguments, **options):
    opened.add(str(name))
    open_file(self, name, *arguments, **options)


h5py.File.__init__ = watched

for overrides in json.loads(sys.argv[2]):
    opened.clear()
    output = hpctl.run(sys.argv[1], overrides=overrides)
    shards = [name for name in opened if "/shards" in name.removeprefix(str(output))[:8]]
    Path(f"{output}.opened.{MPI.COMM_WORLD.rank}").write_text(json.dumps(shards))
    staged = [
        name
        for name in opened
        if "/hpctl-" in name and name.endswith(".h5") and ".partial" not in name
    ]
    Path(f"{output}.staged.{MPI.COMM_WORLD.rank}").write_text(json.dumps(staged))
