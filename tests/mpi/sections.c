/* The C side of sections.F90. */
#include <mpi.h>
#include <stdbool.h>
#include <string.h>

bool c_agrees(const MPI_Fint *world, const MPI_F08_status *ignored, const MPI_F08_status *status) {
    return MPI_Comm_f2c(*world) == MPI_COMM_WORLD && ignored == MPI_F08_STATUS_IGNORE && status->MPI_TAG == 5 &&
           MPI_F_STATUS_IGNORE && MPI_F_STATUS_IGNORE != MPI_F_STATUSES_IGNORE;
}

/* As a profiler would. It gives MPI_COMM_SELF if the strings have come as C's. */
int MPI_Comm_spawn_multiple(int count, char *commands[], char **words[], const int sizes[], const MPI_Info hints[],
                            int root, MPI_Comm comm, MPI_Comm *children, int codes[]) {
    bool right = count == 2 && !strcmp(commands[0], "one") && !strcmp(commands[1], "other") &&
                 !strcmp(words[0][0], "-a") && !strcmp(words[0][1], "two") && !words[0][2] &&
                 !strcmp(words[1][0], "-b") && !words[1][1] && hints[1] == MPI_INFO_ENV &&
                 codes == MPI_ERRCODES_IGNORE;
    *children = right ? MPI_COMM_SELF : MPI_COMM_NULL;
    return MPI_SUCCESS;
}
