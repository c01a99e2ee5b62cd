/* Three ranks that never end, in the way that the argument names. */
#include "check.h"

static int word;

/* In the communicator, the ranks are in reverse order. */
static void collectives(void) {
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "the \"solver\"\n");
    if (rank == 0)
        MPI_Barrier(reversed);
    else if (rank == 1)
        MPI_Bcast(&word, 1, MPI_INT, 2, reversed);
    else
        MPI_Recv(&word, 1, MPI_INT, 1, 4, reversed, IGNORE);
}

static void probes(void) {
    if (rank == 0)
        MPI_Probe(1, 5, WORLD, IGNORE);
    else if (rank == 1)
        MPI_Ssend(&word, 1, MPI_INT, 0, 6, WORLD);
    else
        while (!word)
            MPI_Iprobe(0, 7, WORLD, &word, IGNORE);
}

/* Rank 0 holds a lock on rank 2, and waits for rank 1, which wants that lock. */
static void windows(void) {
    MPI_Win window;
    int *part;
    MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, WORLD, &part, &window);
    MPI_Win_set_name(window, "halo");
    if (rank == 2) {
        MPI_Win_fence(0, window);
        return;
    }
    if (rank == 1)
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    MPI_Get(&word, 1, MPI_INT, 2, 0, 1, MPI_INT, window);
    MPI_Win_flush(2, window);
    MPI_Sendrecv_replace(&word, 1, MPI_INT, 1, 0, 1, 0, WORLD, IGNORE);
}

/* Each port's name is left in a file. */
static void meetings(void) {
    char port[MPI_MAX_PORT_NAME], *arguments[] = {"600", NULL};
    MPI_Comm other;
    MPI_Open_port(MPI_INFO_NULL, port);
    FILE *file = fopen("ports", "a");
    CHECK(file && fprintf(file, "%s\n", port) > 0 && !fclose(file));
    if (rank == 0)
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    else if (rank == 1)
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other);
    else
        MPI_Comm_spawn("sleep", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
}

/* Each rank waits for the other job's rank 0. */
static void family(char **argv) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Recv(&word, 1, MPI_INT, 0, 3, other, IGNORE);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    begin();
    if (!strcmp(argv[1], "collectives"))
        collectives();
    else if (!strcmp(argv[1], "probes"))
        probes();
    else if (!strcmp(argv[1], "windows"))
        windows();
    else if (!strcmp(argv[1], "meetings"))
        meetings();
    else
        family(argv);
    return 1;
}
