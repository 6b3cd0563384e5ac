scheduler: pbs
launcher: mpiexec -n $ranks
directives: [-V]  # the job gets the modules that were loaded when it was submitted
