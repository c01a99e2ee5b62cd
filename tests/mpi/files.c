/* The calls on files, when nothing is wrong with the disk. */
#include "files.h"

#include <pthread.h>

static MPI_Offset asked(int (*get)(MPI_File, MPI_Offset *), MPI_File file) {
    MPI_Offset value;
    OK(get(file, &value));
    return value;
}

static int has_hint(MPI_File file, const char *key, const char *expected) {
    char value[64];
    int length = sizeof value, found;
    MPI_Info info;
    OK(MPI_File_get_info(file, &info));
    MPI_Info_get_string(info, key, &length, value, &found);
    MPI_Info_free(&info);
    return found && strcmp(value, expected) == 0;
}

static void opening_follows_the_mode(void) {
    MPI_File file, other;
    int mode;
    int code = MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    CHECK(class_of(code) == MPI_ERR_NO_SUCH_FILE && mentions(code, "\"absent\"") && mentions(code, "No such file"));
    int contradictory[] = {0, MPI_MODE_RDONLY | MPI_MODE_RDWR, MPI_MODE_RDONLY | MPI_MODE_CREATE,
                           MPI_MODE_RDWR | MPI_MODE_SEQUENTIAL, MPI_MODE_RDWR | 1 << 20};
    for (int i = 0; i < LENGTH(contradictory); i++)
        REFUSED(MPI_ERR_AMODE, MPI_File_open(WORLD, NAME, contradictory[i], MPI_INFO_NULL, &file));
    if (size > 1)
        REFUSED(MPI_ERR_NOT_SAME, MPI_File_open(WORLD, NAME, rank ? MPI_MODE_RDWR : NEW, MPI_INFO_NULL, &file));
    REFUSED(MPI_ERR_BAD_FILE, MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));

    OK(MPI_File_open(WORLD, "ufs:" NAME, NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_get_amode(file, &mode));
    CHECK(mode == NEW && access(NAME, F_OK) == 0);
#ifndef MPI_ABI_VERSION
    CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file);
#endif
    REFUSED(MPI_ERR_FILE_EXISTS, MPI_File_open(WORLD, NAME, NEW, MPI_INFO_NULL, &other));
    OK(MPI_File_set_size(file, 10));
    other = open_as(MPI_MODE_WRONLY | MPI_MODE_APPEND);
    CHECK(asked(MPI_File_get_position, other) == 10 && asked(MPI_File_get_position_shared, other) == 10);
    REFUSED(MPI_ERR_ACCESS, MPI_File_read(other, &mode, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&other));
    other = open_as(MPI_MODE_RDONLY);
    REFUSED(MPI_ERR_READ_ONLY, MPI_File_write_all(other, &mode, 1, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_READ_ONLY, MPI_File_set_size(other, 0));
    OK(MPI_File_close(&other));

    MPI_File stale = file;
    OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL && access(NAME, F_OK) != 0);
    REFUSED(MPI_ERR_FILE, MPI_File_sync(stale));
    REFUSED(MPI_ERR_NO_SUCH_FILE, MPI_File_delete(NAME, MPI_INFO_NULL));
}

static void a_file_has_a_size_a_group_and_hints(void) {
    MPI_File file;
    MPI_Info info;
    MPI_Group group, world;
    struct stat facts;
    int likeness;
    MPI_Info_create(&info);
    MPI_Info_set(info, "file_perm", "0600");
    MPI_Info_set(info, "cb_buffer_size", rank ? "1" : "4096");
    OK(MPI_File_open(WORLD, NAME, MPI_MODE_CREATE | MPI_MODE_RDWR, info, &file));
    MPI_Info_free(&info);
    CHECK(stat(NAME, &facts) == 0 && (facts.st_mode & 0777) == 0600);
    set_hint(file, "cb_nodes", "1");
    set_hint(file, "cb_buffer_size", "large");
    CHECK(has_hint(file, "cb_buffer_size", "4096") && has_hint(file, "cb_nodes", "1") && has_hint(file, "filename", NAME));

    OK(MPI_File_preallocate(file, 5000));
    OK(MPI_File_preallocate(file, 100));
    CHECK(asked(MPI_File_get_size, file) == 5000);
    OK(MPI_File_set_size(file, 7));
    CHECK(asked(MPI_File_get_size, file) == 7);
    REFUSED(MPI_ERR_ARG, MPI_File_set_size(file, rank == size - 1 ? -1 : 0));
    if (size > 1)
        REFUSED(MPI_ERR_NOT_SAME, MPI_File_set_size(file, rank));
    OK(MPI_File_get_group(file, &group));
    MPI_Comm_group(WORLD, &world);
    MPI_Group_compare(group, world, &likeness);
    CHECK(likeness == MPI_IDENT);
    OK(MPI_File_sync(file));
    OK(MPI_File_close(&file));
    if (rank == 0)
        CHECK(MPI_File_delete("UFS:" NAME, MPI_INFO_NULL) == MPI_SUCCESS && access(NAME, F_OK) != 0);
}

static void positions_count_etypes_of_the_view(void) {
    MPI_File file = open_as(NEW);
    MPI_Datatype etype, filetype;
    MPI_Offset start, byte;
    MPI_Status status;
    char representation[MPI_MAX_DATAREP_STRING];
    int *out = pattern(6, rank), in[8], bytes;
    interleave(file, 100, 2, size);
    OK(MPI_File_write(file, out, 5, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 5 && asked(MPI_File_get_position, file) == 5);
    OK(MPI_File_write_c(file, out + 5, 1, MPI_INT, IGNORE));
    OK(MPI_File_get_byte_offset(file, 3, &byte));
    CHECK(byte == 100 + 8 * size + 8 * rank + 4);
    MPI_Barrier(WORLD);
    OK(MPI_File_seek(file, -2, MPI_SEEK_END));
    OK(MPI_File_seek(file, -4, MPI_SEEK_CUR));
    REFUSED(MPI_ERR_ARG, MPI_File_seek(file, -1, MPI_SEEK_CUR));
    OK(MPI_File_read(file, in, 8, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 6 && is_pattern(in, 6, rank));
    OK(MPI_File_get_view(file, &start, &etype, &filetype, representation));
    MPI_Type_size(filetype, &bytes);
    CHECK(start == 100 && etype == MPI_INT && bytes == 8 && strcmp(representation, "native") == 0);
    MPI_Type_free(&filetype);
    interleave(file, 0, 1, size);
    CHECK(asked(MPI_File_get_position, file) == 0);
    OK(MPI_File_close(&file));
    free(out);
}

static void an_idle_rank_s_etype_need_not_agree(void) {
    MPI_File file = open_as(NEW);
    MPI_Datatype etype = rank == 0 ? MPI_INT : MPI_BYTE;
    int stored = 0;
    OK(MPI_File_set_view(file, 8, etype, etype, "NATIVE", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, &size, rank == 0, etype, IGNORE));
    CHECK(read_plainly(&stored, 4, 8) == 4 && stored == size);
    if (size > 1)
        REFUSED(MPI_ERR_NOT_SAME, MPI_File_write_shared(file, &size, 1, etype, IGNORE));
    OK(MPI_File_close(&file));
}

static void a_filetype_that_falls_or_repeats_is_followed(void) {
    enum { INTS = 200 };
    MPI_File file = open_as(NEW);
    MPI_Datatype falling, twice;
    int *out = pattern(INTS, rank), in[2 * INTS];
    set_hint(file, "cb_buffer_size", "100");
    MPI_Type_vector(INTS, 1, -size, MPI_INT, &falling);
    set_view(file, 4 * ((INTS - 1) * size + rank), MPI_INT, falling, "native");
    OK(MPI_File_write_all(file, out, INTS, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 0, in, INTS, MPI_INT, IGNORE));
    CHECK(is_pattern(in, INTS, rank));
    MPI_Type_vector(2, 1, 0, MPI_INT, &twice);
    set_view(file, 0, MPI_INT, twice, "native");
    OK(MPI_File_read_all(file, in, 2 * INTS, MPI_INT, IGNORE));
    for (int i = 0; i < 2 * INTS; i++)
        CHECK(in[i] == i / 2 % size * 1000003 + INTS - 1 - i / 2 / size);
    OK(MPI_File_close(&file));
    free(out);
}

static void one_rank_s_bad_argument_fails_a_collective_call_on_all(void) {
    MPI_File file = open_as(NEW);
    MPI_Datatype empty;
    MPI_Request request;
    int is_bad = rank == size - 1, value = 0;
    REFUSED(MPI_ERR_COUNT, MPI_File_write_all(file, &value, is_bad ? -1 : 1, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_ARG, MPI_File_write_at_all(file, is_bad ? -1 : 0, &value, 1, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_TYPE, MPI_File_write_ordered(file, &value, 1, is_bad ? MPI_DATATYPE_NULL : MPI_INT, IGNORE));
    OK(MPI_File_iread_all(file, is_bad ? NULL : &value, 1, MPI_INT, &request));
    REFUSED(MPI_ERR_BUFFER, MPI_Wait(&request, IGNORE));
    REFUSED(MPI_ERR_UNSUPPORTED_DATAREP, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, is_bad ? "x" : "native", MPI_INFO_NULL));
    REFUSED(MPI_ERR_TYPE, MPI_File_set_view(file, 0, MPI_INT, is_bad ? MPI_SHORT : MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "internal", MPI_INFO_NULL));
    REFUSED(MPI_ERR_TYPE, MPI_File_write(file, &value, 1, MPI_SHORT, IGNORE));
    REFUSED(MPI_ERR_ARG, MPI_File_write_at(file, (MPI_Offset)1 << 62, &value, 1, MPI_INT, IGNORE));
    MPI_Type_contiguous(0, MPI_INT, &empty);
    set_view(file, 0, MPI_INT, empty, "native");
    OK(MPI_File_write_all(file, NULL, 0, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_TYPE, MPI_File_write(file, &value, 1, MPI_INT, IGNORE));
    CHECK(asked(MPI_File_get_size, file) == 0);
    OK(MPI_File_close(&file));
}

static void a_split_collective_ends_once_and_excludes_others(void) {
    MPI_File file = open_as(NEW);
    MPI_Status status;
    int *out = pattern(100, rank), in[100];
    interleave(file, 0, 3, size);
    OK(MPI_File_write_all_begin(file, out, 100, MPI_INT));
    REFUSED(MPI_ERR_IO, MPI_File_write_all_begin(file, out, 100, MPI_INT));
    REFUSED(MPI_ERR_IO, MPI_File_read_all_end(file, in, IGNORE));
    OK(MPI_File_write_all_end(file, out, &status));
    CHECK(count_of(&status, MPI_INT) == 100);
    REFUSED(MPI_ERR_IO, MPI_File_write_all_end(file, out, IGNORE));
    OK(MPI_File_read_at_all_begin_c(file, 0, in, 100, MPI_INT));
    OK(MPI_File_read_at_all_end(file, in, &status));
    CHECK(count_of(&status, MPI_INT) == 100 && is_pattern(in, 100, rank));
    OK(MPI_File_close(&file));
    free(out);
}

/* Each rank starts its calls only once the one before it has started its own. */
static void non_blocking_collectives_start_without_the_other_ranks(void) {
    enum { CALLS = 4, INTS = 3000 };
    MPI_File file = open_as(NEW);
    MPI_Request requests[CALLS];
    MPI_Status statuses[CALLS];
    int *out = pattern(CALLS * INTS, rank), *in = pattern(CALLS * INTS, -1);
    set_hint(file, "cb_buffer_size", "1000");
    interleave(file, 0, 5, size);
    if (rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, IGNORE);
    for (int i = 0; i < CALLS; i++)
        OK(MPI_File_iwrite_all(file, out + i * INTS, INTS, MPI_INT, &requests[i]));
    if (next > 0)
        MPI_Send(NULL, 0, MPI_INT, next, 0, WORLD);
    OK(MPI_File_read_at_all(file, 0, in, CALLS * INTS, MPI_INT, IGNORE));
    OK(MPI_Waitall(CALLS, requests, statuses));
    CHECK(count_of(&statuses[CALLS - 1], MPI_INT) == INTS && is_pattern(in, CALLS * INTS, rank));
    OK(MPI_File_close(&file));
    free(out), free(in);
}

static void ordered_calls_go_by_rank_from_the_shared_pointer(void) {
    MPI_File file = open_as(NEW);
    int *out = pattern(size, rank), *in = pattern(size * size + 3, -1), total = size * (size - 1) / 2;
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_seek_shared(file, 3, MPI_SEEK_SET));
    OK(MPI_File_write_ordered(file, out, rank, MPI_INT, IGNORE));
    CHECK(read_plainly(in, 4 * rank, 4 * (3 + rank * (rank - 1) / 2)) == 4 * rank && is_pattern(in, rank, rank));
    OK(MPI_File_seek_shared(file, -total, MPI_SEEK_CUR));
    memset(in, 0, 4 * size);
    OK(MPI_File_read_ordered_begin(file, in, rank, MPI_INT));
    OK(MPI_File_read_ordered_end(file, in, IGNORE));
    CHECK(is_pattern(in, rank, rank) && asked(MPI_File_get_position_shared, file) == 3 + total);
    OK(MPI_File_close(&file));
    free(out), free(in);
}

enum { THREADS = 2, RECORDS = 50 };
static MPI_File journal;

static void *append_records(void *thread) {
    for (int i = 0; i < RECORDS; i++) {
        int record = (rank * THREADS + (int)(long)thread) * RECORDS + i;
        MPI_Request request;
        OK(i % 2 ? MPI_File_write_shared(journal, &record, 1, MPI_INT, IGNORE)
                 : MPI_File_iwrite_shared(journal, &record, 1, MPI_INT, &request) || MPI_Wait(&request, IGNORE));
    }
    return NULL;
}

static void the_shared_pointer_gives_each_record_a_place_of_its_own(void) {
    int total = size * THREADS * RECORDS, *seen = calloc(total, sizeof *seen), record;
    pthread_t threads[THREADS];
    MPI_Status status;
    journal = open_as(NEW);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, append_records, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    OK(MPI_File_seek_shared(journal, -4 * total, MPI_SEEK_END));
    while (MPI_File_read_shared(journal, &record, 1, MPI_INT, &status), count_of(&status, MPI_INT) == 1)
        seen[record]++;
    MPI_Allreduce(MPI_IN_PLACE, seen, total, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < total; i++)
        CHECK(seen[i] == 1);
    OK(MPI_File_close(&journal));
    free(seen);
}

static void a_sequential_file_has_only_the_shared_pointer(void) {
    MPI_File file = open_as(MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE);
    int in;
    REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_write(file, "x", 1, MPI_CHAR, IGNORE));
    REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    OK(MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE));
    REFUSED(MPI_ERR_ARG, MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
    CHECK(read_plainly(&in, 4, size + 4 * rank) == 4 && in == rank);
    OK(MPI_File_close(&file));
}

static void in_atomic_mode_no_read_sees_a_part_of_a_write(void) {
    enum { INTS = 500 };
    MPI_File file = open_as(NEW);
    MPI_Datatype alternate;
    int data[INTS], is_atomic;
    MPI_Type_vector(INTS, 1, 2, MPI_INT, &alternate);
    set_view(file, 0, MPI_INT, alternate, "native");
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_atomicity(file, &is_atomic));
    CHECK(is_atomic);
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < INTS; i++)
            data[i] = round * size + rank;
        OK((round % 10 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, data, INTS, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, data, INTS, MPI_INT, IGNORE));
        CHECK(memcmp(data, data + 1, sizeof data - sizeof *data) == 0);
    }
    OK(MPI_File_close(&file));
}

static MPI_File blamed;
static int heard;

static void note(MPI_File *file, int *code, ...) {
    blamed = *file;
    heard = class_of(*code);
}

static void a_file_starts_with_the_handler_of_the_null_file(void) {
    MPI_Errhandler handler, found;
    MPI_File file;
    MPI_File_create_errhandler(note, &handler);
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, handler));
    MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    CHECK(blamed == MPI_FILE_NULL && heard == MPI_ERR_NO_SUCH_FILE);
    file = open_as(NEW);
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN));
    OK(MPI_File_get_errhandler(file, &found));
    CHECK(found == handler);
    MPI_Errhandler_free(&found), MPI_Errhandler_free(&handler);
    MPI_File_seek(file, -1, MPI_SEEK_SET);
    CHECK(blamed == file && heard == MPI_ERR_ARG);
    OK(MPI_File_call_errhandler(file, MPI_ERR_IO));
    CHECK(heard == MPI_ERR_IO);
    OK(MPI_File_close(&file));
}

static void external32_is_big_endian_and_scales_the_view(void) {
    MPI_File file = open_as(NEW);
    MPI_Datatype spaced, mine;
    MPI_Status status;
    MPI_Aint extent;
    long out[2] = {-2, 0x01020300 + rank}, in[3] = {0};
    unsigned char stored[4];
    MPI_Type_create_darray(size, rank, 1, (int[]){2 * size}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){1}, &size,
                           MPI_ORDER_C, MPI_LONG, &mine);
    set_view(file, 0, MPI_LONG, mine, "external32");
    OK(MPI_File_write_all(file, out, 2, MPI_LONG, IGNORE));
    CHECK(read_plainly(stored, 4, 4 * (size + rank)) == 4 && memcmp(stored, (char[]){1, 2, 3, rank}, 4) == 0);
    OK(MPI_File_read_at_all(file, 0, in, 3, MPI_LONG, &status));
    CHECK(count_of(&status, MPI_LONG) == 2 && in[0] == -2 && in[1] == out[1] && in[2] == 0);
    MPI_Type_vector_c(2, 1, 5, MPI_LONG, &spaced);
    CHECK(MPI_File_get_type_extent(file, spaced, &extent) == MPI_SUCCESS && extent == 24);
    MPI_Type_create_hvector(2, 1, 40, MPI_LONG, &spaced);
    CHECK(MPI_File_get_type_extent(file, spaced, &extent) == MPI_SUCCESS && extent == 44);
    MPI_Type_create_subarray_c(2, (MPI_Count[]){3, 5}, (MPI_Count[]){1, 2}, (MPI_Count[]){1, 1}, MPI_ORDER_C, MPI_LONG, &spaced);
    CHECK(MPI_File_get_type_extent(file, spaced, &extent) == MPI_SUCCESS && extent == 60);
    OK(MPI_File_close(&file));
}

/* Blocks of an odd size cut the values apart. */
static void external32_holds_what_pack_external_gives(void) {
    enum { PAIRS = 300, STORED = 10 };
    struct { double value; short index; } out[PAIRS], in[PAIRS];
    char packed[PAIRS * STORED], stored[PAIRS * STORED];
    MPI_File file = open_as(NEW);
    MPI_Datatype pair;
    MPI_Aint position = 0;
    for (int i = 0; i < PAIRS; i++)
        out[i].value = i / 3.0 + rank, out[i].index = (short)-i;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_SHORT}, &pair);
    MPI_Type_commit(&pair);
    MPI_Pack_external("external32", out, PAIRS, pair, packed, sizeof packed, &position);
    set_hint(file, "cb_buffer_size", "77");
    OK(MPI_File_set_view(file, 0, pair, pair, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_at_all(file, rank * PAIRS, out, PAIRS, pair, IGNORE));
    CHECK(read_plainly(stored, sizeof stored, rank * sizeof stored) == sizeof stored);
    CHECK(memcmp(stored, packed, sizeof stored) == 0);
    OK(MPI_File_read_at_all(file, rank * PAIRS, in, PAIRS, pair, IGNORE));
    for (int i = 0; i < PAIRS; i++)
        CHECK(in[i].value == out[i].value && in[i].index == -i);
    OK(MPI_File_close(&file));
}

/* A representation that stores ints as doubles, and refuses negative ones. */
static int widen(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++)
        if ((((double *)stored)[i] = ((int *)memory)[first + i]) < 0)
            return MPI_ERR_OTHER;
    return type == MPI_INT && state == &rank ? MPI_SUCCESS : MPI_ERR_OTHER;
}

static int narrow(void *memory, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++)
        ((int *)memory)[first + i] = (int)((double *)stored)[i];
    return MPI_SUCCESS;
}

static int as_double(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = sizeof(double);
    return MPI_SUCCESS;
}

static void a_registered_representation_converts_in_pieces(void) {
    enum { INTS = 300000 };
    MPI_File file = open_as(NEW);
    int *out = pattern(INTS, rank), *in = pattern(INTS, -1);
    double last;
    OK(MPI_Register_datarep("wide", narrow, widen, as_double, &rank));
    REFUSED(MPI_ERR_DUP_DATAREP, MPI_Register_datarep("wide", narrow, widen, as_double, NULL));
    OK(MPI_Register_datarep_c("plain", MPI_CONVERSION_FN_NULL_C, MPI_CONVERSION_FN_NULL_C, as_double, NULL));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "wide", MPI_INFO_NULL));
    OK(MPI_File_write_at(file, rank * INTS, out, INTS, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, rank * INTS, in, INTS, MPI_INT, IGNORE));
    CHECK(is_pattern(in, INTS, rank));
    out[0] = rank == size - 1 ? -1 : 0;
    REFUSED(MPI_ERR_CONVERSION, MPI_File_write_at_all(file, rank, out, 1, MPI_INT, IGNORE));
    OK(MPI_File_set_view(file, 0, MPI_DOUBLE, MPI_DOUBLE, "plain", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, (rank + 1) * INTS - 1, &last, 1, MPI_DOUBLE, IGNORE));
    CHECK(last == out[INTS - 1]);
    REFUSED(MPI_ERR_CONVERSION, MPI_File_read_at(file, 0, in, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    free(out), free(in);
}

int main(int argc, char **argv) {
    begin_in(argv[1]);
    RUN(opening_follows_the_mode);
    RUN(a_file_has_a_size_a_group_and_hints);
    RUN(positions_count_etypes_of_the_view);
    RUN(an_idle_rank_s_etype_need_not_agree);
    RUN(a_filetype_that_falls_or_repeats_is_followed);
    RUN(one_rank_s_bad_argument_fails_a_collective_call_on_all);
    RUN(a_split_collective_ends_once_and_excludes_others);
    RUN(non_blocking_collectives_start_without_the_other_ranks);
    RUN(in_atomic_mode_no_read_sees_a_part_of_a_write);
    RUN(a_file_starts_with_the_handler_of_the_null_file);
    RUN(external32_is_big_endian_and_scales_the_view);
    RUN(external32_holds_what_pack_external_gives);
    RUN(a_registered_representation_converts_in_pieces);
    RUN(ordered_calls_go_by_rank_from_the_shared_pointer);
    RUN(a_sequential_file_has_only_the_shared_pointer);
    RUN(the_shared_pointer_gives_each_record_a_place_of_its_own);
    return MPI_Finalize();
}
