# NERSC. A GPU node has 4 A100s and 64 cores of two threads.
# Checked against NERSC/nersc-dl-multigpu at b4924ef (April 2024):
#   submit_batch_modules.sh  directives, ranks and cores, module
# And against nersc.gov/users/policies/appropriate-use-of-nersc-resources, for patient data.
# The queues' limits, the binding and the exports are not checked against NERSC's guide.
scheduler: slurm
# Each rank sees all four GPUs, which NCCL needs, and takes the one of its place on the node.
launcher: srun --kill-on-bad-exit --ntasks=$ranks --cpus-per-task=$cores_per_rank --cpu-bind=cores
ranks_per_node: 4
cores_per_rank: 32
gpus: cuda
needs_account: true
takes_patient_data: false
time: 2h
queue_is_qos: true
queues:
  regular:
    - {max_time: 48h}
  debug:
    - {max_nodes: 8, max_time: 30m}
  preempt:
    - {max_nodes: 128, min_time: 2h, max_time: 48h}
directives: [--constraint=gpu, --gpus-per-node=4]
setup:
  - module load pytorch
  - export OMP_NUM_THREADS=16 MPICH_GPU_SUPPORT_ENABLED=0
