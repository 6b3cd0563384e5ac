# ALCF. A node has 4 A100s and 32 cores.
scheduler: pbs
launcher: mpiexec -n $ranks --ppn $ranks_per_node --depth $cores_per_rank --cpu-bind depth
whole_nodes: true
ranks_per_node: 4
cores_per_rank: 8
queues:
  prod:
    - {min_nodes: 10, max_nodes: 24, min_time: 5m, max_time: 3h}
    - {min_nodes: 25, max_nodes: 99, min_time: 5m, max_time: 6h}
    - {min_nodes: 100, max_nodes: 496, min_time: 5m, max_time: 24h}
  capacity:
    - {max_nodes: 4, min_time: 5m, max_time: 168h}
  preemptable:
    - {max_nodes: 10, min_time: 5m, max_time: 72h}
  debug:
    - {max_nodes: 2, min_time: 5m, max_time: 1h}
  debug-scaling:
    - {max_nodes: 10, min_time: 5m, max_time: 1h}
directives: ["-l filesystems=home:eagle", -k doe]
setup:
  - module use /soft/modulefiles
  - module load conda
  - conda activate base
  - "export CUDA_VISIBLE_DEVICES=3,2,1,0  # the first cores are nearest the last GPU"
  - export OMP_NUM_THREADS=8 MPICH_GPU_SUPPORT_ENABLED=0 HPCTL_STAGE=/local/scratch
