scheduler: slurm
# pmi2 is for MPICH and its relatives. For Open MPI, export SLURM_MPI_TYPE=pmix.
launcher: srun --kill-on-bad-exit --mpi="${SLURM_MPI_TYPE:-pmi2}" --ntasks=$ranks --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"
