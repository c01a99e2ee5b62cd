/* What the MPI test programs share. Each case is a function whose name states its rule. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition) ((condition) ? (void)0 : fail(__func__, __LINE__, #condition))
#define REFUSED(kind, call) CHECK(class_of(call) == (kind))
#define RUN(rule) (rule(), MPI_Barrier(WORLD))

/* This process, and its neighbours in a ring. */
static int rank, size, next, previous;

static inline void fail(const char *rule, int line, const char *condition) {
    fprintf(stderr, "rank %d: %s, line %d: %s\n", rank, rule, line, condition);
    exit(1);
}

static inline int class_of(int code) {
    int kind;
    MPI_Error_class(code, &kind);
    return kind;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype datatype) {
    int count;
    MPI_Get_count(status, datatype, &count);
    return count;
}

static inline int was_cancelled(const MPI_Status *status) {
    int flag;
    MPI_Test_cancelled(status, &flag);
    return flag;
}

static inline int *pattern(int count, int seed) {
    int *data = (int *)malloc(sizeof *data * (count + 1));
    for (int i = 0; i < count; i++)
        data[i] = seed * 1000003 + i;
    return data;
}

static inline int is_pattern(const int *data, int count, int seed) {
    for (int i = 0; i < count; i++)
        if (data[i] != seed * 1000003 + i)
            return 0;
    return 1;
}

static inline void take_place_in(MPI_Comm comm) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    MPI_Get_library_version(library, &length);
    if (rank == 0)
        printf("%d ranks on %s\n", size, library);
}

static inline void begin(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    take_place_in(WORLD);
}
