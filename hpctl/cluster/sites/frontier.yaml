# OLCF. A node has 8 AMD GPUs (4 MI250X of two each) and 56 cores for jobs.
scheduler: slurm
# Each rank sees only its own GPU, as device 0.
launcher: srun --kill-on-bad-exit --ntasks=$ranks --cpus-per-task=$cores_per_rank --gpus-per-task=1 --gpu-bind=closest
ranks_per_node: 8
cores_per_rank: 7
time: 2h
queues:
  batch:
    - {max_nodes: 91, max_time: 2h}
    - {min_nodes: 92, max_nodes: 183, max_time: 6h}
    - {min_nodes: 184, max_nodes: 9472, max_time: 12h}
  extended:
    - {max_nodes: 64, max_time: 24h}
directives: [--constraint=nvme]
setup:
  - module load PrgEnv-gnu/8.6.0 miniforge3/23.11.0-0 rocm/6.2.4 craype-accel-amd-gfx90a
  - export NCCL_SOCKET_IFNAME=hsn0,hsn1,hsn2,hsn3 MPICH_GPU_SUPPORT_ENABLED=0
  - export MIOPEN_USER_DB_PATH=/tmp/miopen-$SLURM_JOB_ID MIOPEN_CUSTOM_CACHE_DIR=/tmp/miopen-$SLURM_JOB_ID
  - export HPCTL_STAGE=/mnt/bb/$USER
