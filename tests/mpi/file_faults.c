/* Files under strain. The second argument names the cases.
 *
 * This program's own `pwrite64`, `pread64` and `close` take the place of the C library's. */
#define _GNU_SOURCE
#include "files.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static struct {
    int is_deadly, is_short, write_error, read_error, close_error;
    long writes, reads;
} disk;

static ssize_t transfer(long call, long number, int error, int descriptor, long data, size_t length, off_t at) {
    if (disk.is_deadly && number > 20)
        raise(SIGKILL);
    if (error || (disk.is_short && number % 5 == 0))
        return errno = error ? error : EINTR, -1;
    return syscall(call, descriptor, data, disk.is_short && length > 7 ? 7 : length, at);
}

ssize_t pwrite64(int descriptor, const void *data, size_t length, off64_t at) {
    return transfer(SYS_pwrite64, ++disk.writes, disk.write_error, descriptor, (long)data, length, at);
}

ssize_t pread64(int descriptor, void *data, size_t length, off64_t at) {
    return transfer(SYS_pread64, ++disk.reads, disk.read_error, descriptor, (long)data, length, at);
}

int close(int descriptor) {
    struct stat own, named;
    int fails = disk.close_error && !fstat(descriptor, &own) && !stat(NAME, &named) && own.st_ino == named.st_ino;
    int result = (int)syscall(SYS_close, descriptor);
    return fails ? (errno = disk.close_error, -1) : result;
}

static long total(long own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG, MPI_SUM, WORLD);
    return own;
}

static int tells(int code, int kind, const char *cause) {
    return class_of(code) == kind && mentions(code, "\"" NAME "\"") && mentions(code, cause);
}

static void small_pieces_become_large_accesses(void) {
    enum { INTS = 1 << 19 };
    MPI_File file = open_as(NEW);
    MPI_Request request;
    int *data = pattern(INTS, rank), blocks = 2 * size;
    interleave(file, 0, 16, size);
    disk.writes = disk.reads = 0;
    set_hint(file, "cb_buffer_size", "1048576");
    OK(MPI_File_write_all(file, data, INTS, MPI_INT, IGNORE));
    OK(MPI_File_iwrite_all(file, data, INTS, MPI_INT, &request));
    OK(MPI_Wait(&request, IGNORE));
    CHECK(total(disk.writes) == 2 * blocks && total(disk.reads) == 0);
    OK(MPI_File_read_at_all(file, INTS, data, INTS, MPI_INT, IGNORE));
    CHECK(total(disk.reads) == blocks && is_pattern(data, INTS, rank));
    disk.reads = 0;
    OK(MPI_File_read_at(file, 0, data, INTS, MPI_INT, IGNORE));
    CHECK(disk.reads < 100 && is_pattern(data, INTS, rank));
    OK(MPI_File_close(&file));
    free(data);
}

static void a_write_neither_reads_nor_writes_its_holes(void) {
    enum { PIECES = 1000 };
    MPI_File file = open_as(NEW);
    int *data = pattern(PIECES, rank);
    interleave(file, 0, 1, size + 1);
    disk.writes = disk.reads = 0;
    OK(MPI_File_write_all(file, data, PIECES, MPI_INT, IGNORE));
    CHECK(total(disk.writes) == PIECES);
    OK(MPI_File_write(file, data, PIECES, MPI_INT, IGNORE));
    CHECK(total(disk.writes) == PIECES + PIECES * size && total(disk.reads) == 0);
    OK(MPI_File_close(&file));
    free(data);
}

static void short_and_interrupted_calls_are_continued(void) {
    enum { INTS = 1000 };
    MPI_File file = open_as(NEW);
    int *out = pattern(2 * INTS, rank), *in = pattern(2 * INTS, -1);
    interleave(file, 0, 10, size);
    disk.is_short = 1;
    OK(MPI_File_write_all(file, out, INTS, MPI_INT, IGNORE));
    OK(MPI_File_write(file, out + INTS, INTS, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 0, in, INTS, MPI_INT, IGNORE));
    MPI_Barrier(WORLD);
    OK(MPI_File_read_at_all(file, INTS, in + INTS, INTS, MPI_INT, IGNORE));
    disk.is_short = 0;
    CHECK(is_pattern(in, 2 * INTS, rank));
    OK(MPI_File_close(&file));
    free(out), free(in);
}

static void one_rank_s_failure_reaches_all(void) {
    enum { INTS = 100000 };
    MPI_File file = open_as(NEW);
    MPI_Request request;
    int *data = pattern(INTS, rank);
    set_hint(file, "cb_buffer_size", "4096");
    /* The first pieces are gathered, and the second are large enough not to be. */
    for (int is_large = 0; is_large < 2; is_large++) {
        interleave(file, 0, is_large ? INTS : 4, size);
        OK(MPI_File_write_all(file, data, INTS, MPI_INT, IGNORE));
        disk.write_error = rank == 1 ? EDQUOT : 0, disk.read_error = rank == 1 ? EIO : 0;
        CHECK(tells(MPI_File_write_at_all(file, 0, data, INTS, MPI_INT, IGNORE), MPI_ERR_QUOTA, "quota"));
        CHECK(tells(MPI_File_read_at_all(file, 0, data, INTS, MPI_INT, IGNORE), MPI_ERR_IO, "Input/output error"));
        OK(MPI_File_iwrite_all(file, data, INTS, MPI_INT, &request));
        CHECK(tells(MPI_Wait(&request, IGNORE), MPI_ERR_QUOTA, "quota"));
        REFUSED(MPI_ERR_QUOTA, MPI_File_write_all_begin(file, data, INTS, MPI_INT));
        CHECK(tells(MPI_File_write_all_end(file, data, IGNORE), MPI_ERR_QUOTA, "quota"));
        OK(MPI_File_iwrite(file, data, INTS, MPI_INT, &request));
        REFUSED(rank == 1 ? MPI_ERR_QUOTA : MPI_SUCCESS, MPI_Wait(&request, IGNORE));
        disk.write_error = disk.read_error = 0;
    }
    disk.close_error = rank == size - 1 ? ENOSPC : 0;
    CHECK(tells(MPI_File_close(&file), MPI_ERR_NO_SPACE, "cannot close") && file == MPI_FILE_NULL);
    disk.close_error = 0;
    free(data);
}

static void offsets_pass_4_gib_and_empty_stretches_cost_nothing(void) {
    const MPI_Offset far = (MPI_Offset)5 << 30;
    MPI_File file = open_as(NEW);
    MPI_Datatype spread;
    MPI_Offset length;
    int *out = pattern(4, rank), in[4];
    set_hint(file, "romio_cb_write", "enable");
    set_hint(file, "romio_cb_read", "enable");
    set_hint(file, "cb_buffer_size", "64");
    MPI_Type_create_hvector(4, 1, far, MPI_INT, &spread);
    set_view(file, 4 * rank, MPI_INT, spread, "native");
    OK(MPI_File_write_all(file, out, 4, MPI_INT, IGNORE));
    CHECK(MPI_File_get_size(file, &length) == MPI_SUCCESS && length == 3 * far + 4 * size);
    CHECK(read_plainly(in, 4, 2 * far + 4 * rank) == 4 && in[0] == out[2]);
    OK(MPI_File_read_at_all(file, 0, in, 4, MPI_INT, IGNORE));
    CHECK(is_pattern(in, 4, rank));
    OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, far + 4 * rank, in, 1, MPI_INT, IGNORE));
    CHECK(in[0] == out[1]);
    OK(MPI_File_close(&file));
    free(out);
}

static long peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

/* The filetype has 2^40 pieces, and the data is scattered and converted. */
static void memory_does_not_grow_with_the_access(void) {
    enum { INTS = 12 << 20 };
    MPI_File file = open_as(NEW);
    MPI_Datatype pieces, alternate;
    int *data = pattern(2 * INTS, rank);
    MPI_Type_create_resized(MPI_INT, 0, 8, &alternate);
    MPI_Type_commit(&alternate);
    long before = peak_mib();
    MPI_Type_vector_c((MPI_Count)1 << 40, 4, 4 * size, MPI_INT, &pieces);
    set_view(file, 16 * rank, MPI_INT, pieces, "native");
    OK(MPI_File_write_all(file, data, INTS, alternate, IGNORE));
    OK(MPI_File_read_at_all(file, 0, data + 1, INTS, alternate, IGNORE));
    OK(MPI_File_read_at(file, 0, data + 1, INTS, alternate, IGNORE));
    for (int i = 0; i < INTS; i++)
        CHECK(data[2 * i + 1] == data[2 * i]);
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_at(file, rank * INTS, data, INTS, alternate, IGNORE));
    CHECK(peak_mib() - before < 24);
    OK(MPI_File_close(&file));
    free(data);
}

/* The directory has room for 1 MiB. */
static void a_full_disk_reaches_every_rank(void) {
    enum { INTS = 1 << 19 };
    MPI_File file = open_as(NEW);
    int *data = pattern(INTS, rank);
    REFUSED(MPI_ERR_NO_SPACE, MPI_File_preallocate(file, 4 * INTS));
    CHECK(tells(MPI_File_write_all(file, data, rank == 1 ? INTS : 0, MPI_INT, IGNORE), MPI_ERR_NO_SPACE, "No space left"));
    OK(MPI_File_set_size(file, 0));
    interleave(file, 0, 16, size);
    CHECK(tells(MPI_File_write_all(file, data, INTS, MPI_INT, IGNORE), MPI_ERR_NO_SPACE, "No space left"));
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_write_at_all(file, 0, data, 100, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    free(data);
}

static void a_fatal_handler_hears_of_a_failed_close(void) {
    MPI_File file = open_as(NEW);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    disk.close_error = EIO;
    MPI_File_close(&file);
}

static void a_death_fails_the_write(void) {
    enum { INTS = 1 << 19 };
    MPI_File file = open_as(NEW);
    set_hint(file, "cb_buffer_size", "65536");
    interleave(file, 0, 16, size);
    disk.is_deadly = rank == 1;
    REFUSED(MPI_ERR_PROC_ABORTED, MPI_File_write_all(file, pattern(INTS, rank), INTS, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_PROC_ABORTED, MPI_File_close(&file));
    printf("[survived]\n");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
}

int main(int argc, char **argv) {
    begin_in(argv[1]);
    if (strcmp(argv[2], "full") == 0) {
        RUN(a_full_disk_reaches_every_rank);
    } else if (strcmp(argv[2], "fatal") == 0) {
        RUN(a_fatal_handler_hears_of_a_failed_close);
    } else if (strcmp(argv[2], "death") == 0) {
        a_death_fails_the_write();
    } else if (strcmp(argv[2], "large") == 0) {
        RUN(memory_does_not_grow_with_the_access);
        RUN(offsets_pass_4_gib_and_empty_stretches_cost_nothing);
    } else {
        RUN(small_pieces_become_large_accesses);
        RUN(a_write_neither_reads_nor_writes_its_holes);
        RUN(short_and_interrupted_calls_are_continued);
        RUN(one_rank_s_failure_reaches_all);
    }
    return MPI_Finalize();
}
