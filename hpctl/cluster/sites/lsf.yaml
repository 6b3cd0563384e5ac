scheduler: lsf
launcher: mpiexec -n $ranks
