#!/bin/bash -l
# Install hpctl at frontier-spi, from a clone: jobs/frontier-spi-install.sh VENV
# Not run for real: written from the centre's documentation.
# Written by jobs/write_scripts.py.

set -e
venv=$(realpath -m "${1:?Name the folder for the environment.}")
cd "$(dirname "$0")/.."
module load PrgEnv-gnu/8.6.0 miniforge3/23.11.0-0 rocm/6.2.4 craype-accel-amd-gfx90a
# Citadel reaches no package index. Run this on an ordinary Frontier login node, with VENV in the
# folder that OLCF lets a partner project write and your protected project read.
python -m venv "$venv"
"$venv/bin/python" -m pip install torch \
  --index-url "${TORCH_INDEX:?Set it to the index that PyTorch names for this ROCm.}"
MPICC="cc -shared" "$venv/bin/python" -m pip install --no-cache-dir --no-binary=mpi4py mpi4py
"$venv/bin/python" -m pip install .

echo "With these modules loaded, check it in a job:"
echo "  $venv/bin/hpctl submit doctor --site frontier-spi --nodes 2 --account PROJECT"
