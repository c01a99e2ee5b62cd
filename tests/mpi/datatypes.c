/* Datatypes, packing and operations. */
#include <stdint.h>

#include "check.h"

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

static int has_bounds(MPI_Datatype type, MPI_Aint low, MPI_Aint extent, int bytes) {
    MPI_Aint its_low, its_extent;
    int its_bytes;
    MPI_Type_get_extent(type, &its_low, &its_extent);
    MPI_Type_size(type, &its_bytes);
    return its_low == low && its_extent == extent && its_bytes == bytes;
}

static void a_distributed_array_deals_every_element_to_its_owner(void) {
    int sizes[] = {7, 5}, kinds[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK};
    int blocks[] = {2, MPI_DISTRIBUTE_DFLT_DARG}, grid[] = {3, 2}, *whole = pattern(35, 0);
    for (int process = 0; process < 12; process++) {
        int in_c = process < 6, got[35], position = 0, taken = 0;
        MPI_Datatype type;
        MPI_Type_create_darray(6, process % 6, 2, sizes, kinds, blocks, grid,
                               in_c ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT, &type);
        MPI_Pack(whole, 1, committed(type), got, sizeof got, &position, WORLD);
        for (int i = 0; i < 35; i++) {
            int row = in_c ? i / 5 : i % 7, column = in_c ? i % 5 : i / 7;
            if (row / 2 % 3 * 2 + column / 3 == process % 6)
                CHECK(got[taken++] == i);
        }
        CHECK(position == 4 * taken && has_bounds(type, 0, 140, position));
        MPI_Type_free(&type);
    }
    free(whole);
}

static void contents_outlive_the_types_that_they_name(void) {
    MPI_Datatype vector, record, types[2];
    int integers[3], counts[4], combiner;
    MPI_Aint addresses[2];
    MPI_Type_vector(2, 1, 3, MPI_DOUBLE, &vector);
    MPI_Type_create_struct(2, (int[]){1, 3}, (MPI_Aint[]){8, 40}, (MPI_Datatype[]){vector, MPI_CHAR},
                           &record);
    MPI_Type_free(&vector);
    CHECK(has_bounds(record, 8, 40, 19));
    MPI_Type_get_envelope(record, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK(counts[0] == 3 && counts[1] == 2 && counts[2] == 2 && combiner == MPI_COMBINER_STRUCT);
    MPI_Type_get_contents(record, 3, 2, 2, integers, addresses, types);
    CHECK(integers[2] == 3 && addresses[1] == 40 && types[1] == MPI_CHAR);
    CHECK(has_bounds(types[0], 0, 32, 16));

    MPI_Status status;
    MPI_Status_set_elements(&status, MPI_BYTE, 19 + 17);
    MPI_Get_elements(&status, committed(record), &counts[3]);
    CHECK(counts[3] == 8 && count_of(&status, record) == MPI_UNDEFINED);
    MPI_Type_free(&types[0]);
    MPI_Type_free(&record);
}

static void external32_is_big_endian_with_the_standard_s_sizes(void) {
    struct mixed { long whole; long double real; } in = {-2, 1.5L}, out = {0, 0};
    const unsigned char expected[20] = {0xff, 0xff, 0xff, 0xfe, 0x3f, 0xff, 0x80};
    unsigned char packed[20];
    MPI_Aint position = 0;
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 16},
                           (MPI_Datatype[]){MPI_LONG, MPI_LONG_DOUBLE}, &type);
    MPI_Pack_external("external32", &in, 1, committed(type), packed, 20, &position);
    CHECK(position == 20 && memcmp(packed, expected, 20) == 0);
    position = 0;
    MPI_Unpack_external("external32", packed, 20, &position, &out, 1, type);
    CHECK(out.whole == -2 && out.real == 1.5L);
    MPI_Type_free(&type);
}

#define REDUCES(type, datatype, op, left, right, result)                                           \
    do {                                                                                           \
        type in[37], inout[37];                                                                    \
        for (int i = 0; i < 37; i++)                                                               \
            in[i] = left, inout[i] = right;                                                        \
        MPI_Reduce_local(in, inout, 37, datatype, op);                                             \
        CHECK(inout[0] == (type)(result) && inout[36] == (type)(result));                          \
    } while (0)

#define LOCATES(type, datatype)                                                                    \
    do {                                                                                           \
        struct { type value; int index; } in[] = {{1, 4}, {2, 5}, {3, 6}},                         \
                                          inout[] = {{2, 9}, {2, 9}, {2, 9}};                      \
        MPI_Reduce_local(in, inout, 3, datatype, MPI_MINLOC);                                      \
        CHECK(inout[0].value == 1 && inout[0].index == 4 && inout[1].index == 5);                  \
        CHECK(inout[2].value == 2 && inout[2].index == 9);                                         \
    } while (0)

static void predefined_operations_know_each_type(void) {
    REDUCES(int8_t, MPI_INT8_T, MPI_MAX, -1, 1, 1);
    REDUCES(uint8_t, MPI_UINT8_T, MPI_MAX, 255, 1, 255);
    REDUCES(short, MPI_SHORT, MPI_PROD, -3, 5, -15);
    REDUCES(int, MPI_INT, MPI_LXOR, 2, 4, 0);
    REDUCES(long, MPI_LONG, MPI_BXOR, 6, 3, 5);
    REDUCES(_Bool, MPI_C_BOOL, MPI_LOR, 1, 0, 1);
    REDUCES(float, MPI_FLOAT, MPI_MIN, -0.5f, 2, -0.5f);
    REDUCES(long double, MPI_LONG_DOUBLE, MPI_SUM, 0x1p63L, 1, 0x1p63L + 1);
    REDUCES(double _Complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, 1 + 2i, 3 + 4i, -5 + 10i);
    REDUCES(long double _Complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, 1 + 2i, 3 + 4i, -5 + 10i);
    LOCATES(short, MPI_SHORT_INT);
    LOCATES(double, MPI_DOUBLE_INT);
    LOCATES(long double, MPI_LONG_DOUBLE_INT);
}

/* The operands are bit patterns. In a complex number the real part is the lower half. */
static void half_precision_rounds_to_the_nearest_even(void) {
    REDUCES(uint16_t, MPI_REAL2, MPI_SUM, 0x3c00, 0x4000, 0x4200);  /* 1 + 2 */
    REDUCES(uint16_t, MPI_REAL2, MPI_SUM, 0x6800, 0x3c00, 0x6800);  /* 2048 + 1, a tie */
    REDUCES(uint16_t, MPI_REAL2, MPI_SUM, 0x6801, 0x3c00, 0x6802);  /* 2050 + 1, a tie */
    REDUCES(uint16_t, MPI_REAL2, MPI_SUM, 0x7bff, 0x7bff, 0x7c00);  /* overflow */
    REDUCES(uint16_t, MPI_REAL2, MPI_PROD, 0x0003, 0xb800, 0x8002); /* a subnormal times -0.5 */
    REDUCES(uint16_t, MPI_REAL2, MPI_MIN, 0xc000, 0x3c00, 0xc000);  /* -2 and 1 */
    REDUCES(uint32_t, MPI_COMPLEX4, MPI_PROD, 0x40003c00, 0x44004200, 0x4900c500); /* (1 + 2i)(3 + 4i) */
#ifndef MPI_ABI_VERSION
    REDUCES(uint16_t, MPIX_C_FLOAT16, MPI_MAX, 0xc000, 0x3c00, 0x3c00);
#ifdef MPIX_BFLOAT16
    REDUCES(uint16_t, MPIX_BFLOAT16, MPI_SUM, 0x4381, 0x3f80, 0x4382); /* 258 + 1, a tie */
#endif
#endif
}

static void each_bad_use_of_a_type_has_its_class(void) {
    MPI_Datatype type, stale, predefined = MPI_INT;
    int data[4] = {0}, position = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
    REFUSED(MPI_ERR_TYPE, MPI_Type_contiguous_c(INT64_MAX / 2, MPI_INT, &type));
    REFUSED(MPI_ERR_TYPE, MPI_Type_free(&predefined));
    REFUSED(MPI_ERR_OP, MPI_Reduce_local(data, data + 2, 1, MPI_FLOAT, MPI_BAND));
    REFUSED(MPI_ERR_TRUNCATE, MPI_Pack(data, 2, MPI_INT, data + 2, 7, &position, WORLD));
    MPI_Type_contiguous(2, MPI_INT, &type);
    REFUSED(MPI_ERR_TYPE, MPI_Send(data, 1, type, rank, 0, WORLD));
    stale = committed(type);
    MPI_Type_free(&type);
    REFUSED(MPI_ERR_TYPE, MPI_Send(data, 1, stale, rank, 0, WORLD));
    CHECK(position == 0);
}

int main(void) {
    begin();
    RUN(a_distributed_array_deals_every_element_to_its_owner);
    RUN(contents_outlive_the_types_that_they_name);
    RUN(external32_is_big_endian_with_the_standard_s_sizes);
    RUN(predefined_operations_know_each_type);
    RUN(half_precision_rounds_to_the_nearest_even);
    RUN(each_bad_use_of_a_type_has_its_class);
    return MPI_Finalize();
}
