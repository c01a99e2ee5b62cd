/* A correct program that receives into new memory and sends padding, for Valgrind's memcheck. Its
   argument is a file to write. A second argument names a mistake to make instead. */
#include "check.h"

/* Seven of its bytes are never set. */
typedef struct {
    char mark;
    long long value;
} Padded;

/* In records: from inline to more than one piece. */
static const int COUNTS[] = {1, 3, 100, 3000, 20000, 300000};
#define BYTES(count) ((count) * (int)sizeof(Padded))

static const char *path;

static Padded *records(int count, int seed) {
    Padded *data = malloc(BYTES(count));
    for (int i = 0; i < count; i++)
        data[i].mark = 'x', data[i].value = seed + i;
    return data;
}

static void check_records(const Padded *data, int count, int seed) {
    for (int i = 0; i < count; i++)
        CHECK(data[i].mark == 'x' && data[i].value == seed + i);
}

/* Memory that the peer fills is new each time, so memcheck knows nothing of it. */
static void messages(int count) {
    for (int turn = 0; turn < 4; turn++) {
        Padded *sent = records(count, rank), *room = malloc(BYTES(count));
        MPI_Request request;
        MPI_Irecv(room, BYTES(count), MPI_BYTE, previous, 0, WORLD, &request);
        if (rank == turn % 2)
            MPI_Send(sent, BYTES(count), MPI_BYTE, next, 0, WORLD);
        MPI_Wait(&request, IGNORE);
        if (rank != turn % 2)
            MPI_Ssend(sent, BYTES(count), MPI_BYTE, next, 0, WORLD);
        check_records(room, count, previous);
        free(sent), free(room);
    }
}

static void messages_with_gaps(int count) {
    MPI_Datatype every_other;
    Padded *sent = records(2 * count, 0), *room = malloc(BYTES(count));
    MPI_Type_vector(count, BYTES(1), BYTES(2), MPI_BYTE, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Sendrecv(sent, 1, every_other, next, 0, room, BYTES(count), MPI_BYTE, previous, 0, WORLD, IGNORE);
    for (int i = 0; i < count; i++)
        CHECK(room[i].value == 2 * i);
    MPI_Type_free(&every_other);
    free(sent), free(room);
}

static void collectives(int count) {
    Padded *own = records(count, rank), *all = malloc(size * BYTES(count));
    MPI_Allgather(own, BYTES(count), MPI_BYTE, all, BYTES(count), MPI_BYTE, WORLD);
    check_records(all + next * count, count, next);
    long double *terms = malloc(count * sizeof *terms), *sums = malloc(count * sizeof *sums);
    for (int i = 0; i < count; i++)
        terms[i] = i;
    MPI_Allreduce(terms, sums, count, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    for (int i = 0; i < count; i++)
        CHECK(sums[i] == size * i);
    free(own), free(all), free(terms), free(sums);
}

/* From the second round on, an origin could write the target's memory by itself. */
static void use_window(MPI_Win window, Padded *part, int count) {
    for (int round = 0; round < 3; round++) {
        Padded *sent = records(count, rank + round), *room = malloc(BYTES(count));
        memcpy(part, room, BYTES(count));
        MPI_Win_fence(0, window);
        MPI_Put(sent, BYTES(count), MPI_BYTE, next, 0, BYTES(count), MPI_BYTE, window);
        MPI_Win_fence(0, window);
        check_records(part, count, previous + round);
        MPI_Get(room, BYTES(count), MPI_BYTE, next, 0, BYTES(count), MPI_BYTE, window);
        MPI_Win_fence(0, window);
        check_records(room, count, rank + round);
        free(sent), free(room);
    }
    MPI_Win_free(&window);
}

static void windows(int count) {
    MPI_Win window;
    Padded *part = malloc(BYTES(count));
    MPI_Win_create(part, BYTES(count), 1, MPI_INFO_NULL, WORLD, &window);
    use_window(window, part, count);
    free(part);
    MPI_Win_allocate(BYTES(count), 1, MPI_INFO_NULL, WORLD, &part, &window);
    use_window(window, part, count);
}

static void files(int count) {
    MPI_File file;
    Padded *sent = records(count, rank), *room = malloc(BYTES(count));
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_write_at_all(file, rank * BYTES(count), sent, BYTES(count), MPI_BYTE, IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_read_at_all(file, next * BYTES(count), room, BYTES(count), MPI_BYTE, IGNORE);
    check_records(room, count, next);
    MPI_File_close(&file);
    free(sent), free(room);
}

/* A program need not free these before it ends. */
static void objects_that_stay(void) {
    static char buffer[1024];
    MPI_Comm comm;
    MPI_Datatype datatype;
    MPI_Info info;
    void *memory;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &datatype);
    MPI_Type_commit(&datatype);
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Alloc_mem(100, info, &memory);
    MPI_Free_mem(memory);
}

static void make_mistake(const char *mistake) {
    int count = COUNTS[LENGTH(COUNTS) - 1], is_overrun = !strcmp(mistake, "overrun");
    Padded *sent = records(count, 0), *room = malloc(BYTES(count + 1));
    MPI_Sendrecv(sent, BYTES(count) + is_overrun, MPI_BYTE, next, 0, room, BYTES(count + 1), MPI_BYTE,
                 previous, 0, WORLD, IGNORE);
    if (!is_overrun && room[count].value == 1)
        puts("one");
    free(sent), free(room);
}

int main(int argc, char **argv) {
    void (*const rules[])(int) = {messages, messages_with_gaps, collectives, windows, files};
    begin();
    path = argv[1];
    for (int rule = 0; rule < LENGTH(rules) && argc == 2; rule++)
        for (int i = 0; i < LENGTH(COUNTS); i++)
            rules[rule](COUNTS[i]);
    if (argc == 3)
        make_mistake(argv[2]);
    objects_that_stay();
    return MPI_Finalize();
}
