/* Seeded random views, held against plain reads of the file. The arguments after the directory are the first seed and
 * the one after the last.
 *
 * The model of a view is the list of its ints' places in the file, which comes of packing an array of their numbers. */
#include "files.h"

enum { MOST = 1 << 17, UNTOUCHED = -7 };

static unsigned long long state;

static int below(int bound) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (int)(state >> 33) % bound;
}

static int ints_in_extent(MPI_Datatype type) {
    MPI_Aint low, extent;
    MPI_Type_get_extent(type, &low, &extent);
    return (int)(extent / 4);
}

/* A type of ints in rising order, whose lower bound is 0. */
static MPI_Datatype random_type(int depth) {
    MPI_Datatype inner, type, bounded;
    int count = 1 + below(5), lengths[5], starts[5], end = 0;
    if (depth == 0)
        return MPI_Type_contiguous(below(20) ? count : 300, MPI_INT, &type), type;
    inner = random_type(depth - 1);
    for (int i = 0; i < count; i++) {
        starts[i] = end + below(3), lengths[i] = below(3) + (i == 0);
        end = starts[i] + lengths[i];
    }
    switch (below(4)) {
    case 0:
        MPI_Type_vector(count, lengths[0], lengths[0] + starts[0], inner, &type);
        end = count * (lengths[0] + starts[0]);
        break;
    case 1:
        MPI_Type_create_subarray(2, (int[]){count + 1, end}, (int[]){count, lengths[0]}, (int[]){below(2), starts[0]},
                                 below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &type);
        end *= count + 1;
        break;
    case 2:
        MPI_Type_create_struct(2, (int[]){count, lengths[0]}, (MPI_Aint[]){0, 4 * (count + starts[0])},
                               (MPI_Datatype[]){MPI_INT, inner}, &type);
        end += count;
        break;
    default:
        MPI_Type_indexed(count, lengths, starts, inner, &type);
    }
    MPI_Type_create_resized(type, 0, 4L * end * ints_in_extent(inner), &bounded);
    MPI_Type_free(&inner), MPI_Type_free(&type);
    return bounded;
}

/* Lists the places of the ints of as many elements as fit in `room` ints, and gives their number. */
static int list_places(MPI_Datatype type, int room, int *places) {
    int *numbers = pattern(room, 0), position = 0;
    MPI_Pack(numbers, room / ints_in_extent(type), type, places, 4 * MOST, &position, MPI_COMM_SELF);
    free(numbers);
    return position / 4;
}

/* A random type that tiles at most `room` ints. */
static MPI_Datatype fitting_type(int room) {
    for (;;) {
        MPI_Datatype type = random_type(below(4));
        if (ints_in_extent(type) <= room)
            return MPI_Type_commit(&type), type;
        MPI_Type_free(&type);
    }
}

/* Every rank has one slot of each tile, so no two overlap. */
static MPI_Datatype in_own_slot(MPI_Datatype type, int slot) {
    MPI_Datatype moved, tile;
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){4L * slot * rank}, type, &moved);
    MPI_Type_create_resized(moved, 0, 4L * slot * size, &tile);
    MPI_Type_free(&moved), MPI_Type_free(&type);
    return MPI_Type_commit(&tile), tile;
}

/* The forms from 3 on are collective. */
static int access_in_form(int form, int writes, MPI_File file, int at, int *data, int count, MPI_Datatype type) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    int ints;
#define EITHER(before, after, ...) \
    OK(writes ? MPI_File_##before##write##after(file, __VA_ARGS__) : MPI_File_##before##read##after(file, __VA_ARGS__))
    OK(MPI_File_seek(file, at, MPI_SEEK_SET));
    switch (form) {
    case 0: EITHER(, _at, at, data, count, type, &status); break;
    case 1: EITHER(i, , data, count, type, &request); break;
    case 2: EITHER(i, _at, at, data, count, type, &request); break;
    case 3: EITHER(, _all, data, count, type, &status); break;
    case 4: EITHER(, _at_all, at, data, count, type, &status); break;
    case 5: EITHER(i, _all, data, count, type, &request); break;
    case 6: EITHER(i, _at_all, at, data, count, type, &request); break;
    case 7: EITHER(, _all_begin, data, count, type); EITHER(, _all_end, data, &status); break;
    default: EITHER(, _at_all_begin, at, data, count, type); EITHER(, _at_all_end, data, &status);
    }
    if (request != MPI_REQUEST_NULL)
        OK(MPI_Wait(&request, &status));
    MPI_Get_elements(&status, type, &ints);
    return ints;
}

static int in_file[MOST], in_memory[MOST], memory[MOST], expected[MOST], stored[MOST];

/* One access by every rank. Writers have slots of their own, and readers' views overlap at random. */
static void play(MPI_File file, int writes, int room, int seed) {
    static const char *const BUFFERS[] = {"61", "1000", "4096", "1048576"}, *const NODES[] = {"1", "2", "9"};
    set_hint(file, "cb_buffer_size", BUFFERS[room > 20000 ? 1 + below(3) : below(4)]);
    set_hint(file, "cb_nodes", NODES[below(3)]);
    set_hint(file, writes ? "romio_cb_write" : "romio_cb_read", below(2) ? "enable" : "automatic");
    int form = below(9), is_external = below(4) == 0, start = below(50), slot = 1 + below(1 << (1 + below(10)));
    unsigned long long common = state;
    state += 977 * (rank + 1);
    MPI_Datatype filetype = writes ? in_own_slot(fitting_type(slot), slot) : fitting_type(room);
    MPI_Datatype type = fitting_type(below(2) ? 5 : 2000);
    int visible = list_places(filetype, room, in_file), at = below(visible / 3 + 1), each;
    MPI_Type_size(type, &each);
    int available = list_places(type, MOST, in_memory), wanted = below(8) ? visible - at : 0;
    int count = (wanted < available ? wanted : available) / (each / 4), ints = count * (each / 4);
    set_view(file, 4 * start, MPI_INT, filetype, is_external ? "external32" : "native");

    int length = (int)read_plainly(stored, sizeof stored, 0) / 4, present = 0;
    for (int i = 0; i < MOST; i++)
        expected[i] = UNTOUCHED, memory[i] = writes ? (seed % 1000 * size + rank) * MOST + i : UNTOUCHED;
    for (int i = 0; i < ints; i++) {
        int place = start + in_file[at + i], value = writes ? memory[in_memory[i]] : stored[place];
        value = is_external ? (int)__builtin_bswap32(value) : value;
        if (writes || place < length)
            expected[writes ? place : in_memory[i]] = value, present++;
    }
    CHECK(access_in_form(form, writes, file, at, memory, count, type) == present);
    if (writes) {
        /* At most one rank changes each place, so the changes combine by exclusive or. */
        for (int i = 0; i < MOST; i++)
            expected[i] = expected[i] == UNTOUCHED ? 0 : expected[i] ^ (i < length ? stored[i] : 0);
        MPI_Allreduce(MPI_IN_PLACE, expected, MOST, MPI_INT, MPI_BXOR, WORLD);
        for (int i = 0; i < length; i++)
            expected[i] ^= stored[i];
        memset(memory, 0, sizeof memory);
        read_plainly(memory, sizeof memory, 0);
    }
    CHECK(memcmp(memory, expected, sizeof memory) == 0);
    MPI_Type_free(&type);
    state = common;
}

static int seed;

static void name_the_seed(void) {
    if (seed >= 0)
        fprintf(stderr, "rank %d: the seed was %d\n", rank, seed);
}

int main(int argc, char **argv) {
    begin_in(argv[1]);
    atexit(name_the_seed);
    for (seed = atoi(argv[2]); seed < atoi(argv[3]); seed++) {
        MPI_File file = open_as(NEW);
        state = seed;
        for (int step = 0; step < 4; step++)
            play(file, step % 2 == 0, 100 + below(below(4) ? 10000 : MOST - 200), seed + step);
        OK(MPI_File_close(&file));
    }
    seed = -1;
    return MPI_Finalize();
}
