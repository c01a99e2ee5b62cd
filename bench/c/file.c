/* Collective writes to a new file in TMPDIR. The row's size is the file's. */
#include "rows.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PIECE = 64, WRITES = 5, NAME = 4096 };

static void require(int code) {
    if (code != MPI_SUCCESS)
        fail("a call on the file failed");
}

/* Each rank has a piece in turn. */
static MPI_Datatype own_pieces(int piece) {
    MPI_Datatype type;
    int all = piece * ranks, first = piece * rank;
    MPI_Type_create_subarray(1, &all, &piece, &first, MPI_ORDER_C, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* The seconds from before the file is opened until the slowest rank has closed it. */
static double write_once(const char *name, const char *data, int length, MPI_Datatype pieces) {
    MPI_File file;
    largest(0);
    double start = now();
    require(MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    require(MPI_File_set_view(file, 0, MPI_BYTE, pieces, "native", MPI_INFO_NULL));
    require(MPI_File_write_all(file, data, length, MPI_BYTE, MPI_STATUS_IGNORE));
    require(MPI_File_close(&file));
    return largest(now() - start);
}

static void check_file(const char *name, const char *data, size_t size, size_t piece) {
    char *stored = allocate(size);
    FILE *file = fopen(name, "r");
    if (!file || fread(stored, 1, size, file) != size || fgetc(file) != EOF)
        fail("the file has the wrong size");
    for (size_t at = 0; at < size / (size_t)ranks; at += piece)
        if (memcmp(stored + at * (size_t)ranks + piece * (size_t)rank, data + at, piece) != 0)
            fail("the file has wrong data");
    fclose(file);
    free(stored);
}

static double write_in_pieces(size_t size, size_t piece) {
    char name[NAME];
    const char *directory = getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp";
    snprintf(name, sizeof name, "%s/weft-bench-%.0f", directory, largest(getpid()));
    size_t length = size / (size_t)ranks;
    char *data = allocate(length);
    fill(data, length, (uint64_t)rank);
    MPI_Datatype pieces = own_pieces((int)piece);
    double seconds[WRITES];
    for (int i = 0; i < WRITES; i++) {
        seconds[i] = write_once(name, data, (int)length, pieces);
        if (i == WRITES - 1)
            check_file(name, data, size, piece);
        largest(0);
        if (rank == 0)
            unlink(name);
    }
    MPI_Type_free(&pieces);
    free(data);
    return (double)size / percentile(seconds, WRITES, 50) * 1e-9;
}

double interleaved_write(const struct row *row) { return write_in_pieces(row->size, PIECE); }

double contiguous_write(const struct row *row) {
    return write_in_pieces(row->size, row->size / (size_t)ranks);
}
