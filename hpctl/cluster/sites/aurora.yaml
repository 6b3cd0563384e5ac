# ALCF. A node has 12 Intel GPU tiles, and two sockets whose first cores are the system's.
scheduler: pbs
launcher: mpiexec -n $ranks --ppn $ranks_per_node --cpu-bind=list:4-7:8-11:12-15:16-19:20-23:24-27:56-59:60-63:64-67:68-71:72-75:76-79
whole_nodes: true
ranks_per_node: 12
queues:
  prod:
    - {max_nodes: 512, min_time: 5m, max_time: 6h}
    - {min_nodes: 513, max_nodes: 1024, min_time: 5m, max_time: 12h}
    - {min_nodes: 1025, max_nodes: 1919, min_time: 5m, max_time: 18h}
    - {min_nodes: 1920, min_time: 5m, max_time: 24h}
  debug:
    - {max_nodes: 2, min_time: 5m, max_time: 1h}
  debug-scaling:
    - {min_nodes: 2, max_nodes: 31, min_time: 5m, max_time: 1h}
directives: ["-l filesystems=home:flare", -k doe]
setup:
  - module load frameworks
  - export OMP_NUM_THREADS=4
  - "export ZE_FLAT_DEVICE_HIERARCHY=FLAT  # each tile is a device"
  - "# A registry's group is a part of the job, so oneCCL must not take its ranks from MPI."
  - export CCL_PROCESS_LAUNCHER=none CCL_ATL_TRANSPORT=ofi
  - unset CCL_KVS_MODE CCL_KVS_USE_MPI_RANKS
