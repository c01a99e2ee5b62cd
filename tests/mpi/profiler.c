/* A profiler, as a shared library: it hears of MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>

int MPI_Finalize(void) {
    puts("the profiler ran");
    return PMPI_Finalize();
}
