/* What the MPI library adds to the PML's collectives: arguments, forms and topologies. Four ranks. */
#include "check.h"

static void displacements_count_elements_or_bytes(void) {
    int mine[] = {rank, rank, rank}, all[8] = {0}, swapped[4], *each = pattern(4, rank);
    MPI_Request request;
    MPI_Iallgatherv_c(mine, rank, MPI_INT, all, (MPI_Count[]){0, 1, 2, 3}, (MPI_Aint[]){0, 7, 4, 0},
                      MPI_INT, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    CHECK(memcmp(all, (int[]){3, 3, 3, 0, 2, 2, 0, 1}, sizeof all) == 0);

    int ones[] = {1, 1, 1, 1};
    MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    MPI_Alltoallw(each, ones, (int[]){0, 4, 8, 12}, ints, swapped, ones, (int[]){12, 8, 4, 0}, ints,
                  WORLD);
    for (int from = 0; from < 4; from++)
        CHECK(swapped[3 - from] == from * 1000003 + rank);
    free(each);
}

static void arguments_that_mean_nothing_here_are_not_read(void) {
    int all[4] = {-1, -1, 2, -1}, sum = rank;
    if (rank == 2) {
        MPI_Gather(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, all, 1, MPI_INT, 2, WORLD);
        MPI_Reduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, 2, WORLD);
        CHECK(is_pattern(all, 4, 0) && sum == 6);
    } else {
        MPI_Gather(&rank, 1, MPI_INT, NULL, -1, MPI_DATATYPE_NULL, 2, WORLD);
        MPI_Reduce(&sum, NULL, 1, MPI_INT, MPI_SUM, 2, WORLD);
    }
}

/* Writes the digits of `left` before those of `right`. */
static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    int bytes, *digits = right, shift = 1;
    MPI_Type_size(*type, &bytes);
    CHECK(bytes == sizeof(int) && *count == 1);
    while (shift <= *digits)
        shift *= 10;
    *digits += *(int *)left * shift;
}

static void a_persistent_reduction_keeps_its_order_operation_and_type(void) {
    int digit, number;
    MPI_Op op;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Op_create(append, 0, &op);
    MPI_Type_contiguous(1, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Allreduce_init(&digit, &number, 1, type, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    for (int first = 1; first < 4; first++) {
        digit = first + rank;
        MPI_Start(&request);
        MPI_Wait(&request, IGNORE);
        CHECK(number == 123 + 1111 * first);
    }
    MPI_Request_free(&request);
}

static void a_ring_of_two_tells_its_neighbours_apart(void) {
    MPI_Comm grid, row;
    int sizes[] = {0, 0}, got[] = {-1, -1, -1, -1}, *sent = pattern(4, rank), row_rank;
    MPI_Dims_create(4, 2, sizes);
    MPI_Cart_create(WORLD, 2, sizes, (int[]){1, 0}, 0, &grid);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, grid);
    int across = (rank ^ 2) * 1000003, beside = (rank ^ 1) * 1000003;
    CHECK(got[0] == across + 1 && got[1] == across);
    CHECK(got[2] == (rank % 2 ? beside + 3 : -1) && got[3] == (rank % 2 ? -1 : beside + 2));
    MPI_Cart_sub(grid, (int[]){0, 1}, &row);
    MPI_Comm_rank(row, &row_rank);
    CHECK(row_rank == rank % 2);
    MPI_Comm_free(&row);
    MPI_Comm_free(&grid);
    free(sent);
}

static void dimensions_are_as_even_as_can_be(void) {
    int two[] = {0, 0}, three[] = {0, 3, 0};
    MPI_Dims_create(72, 2, two);
    MPI_Dims_create(21, 3, three);
    CHECK(two[0] == 9 && two[1] == 8 && three[0] == 7 && three[1] == 3 && three[2] == 1);
    /* 36 x 36 x 19 has a smaller first size, but a wider spread. */
    memset(three, 0, sizeof three);
    MPI_Dims_create(24624, 3, three);
    CHECK(three[0] == 38 && three[1] == 27 && three[2] == 24);
    int many[40] = {0};
    MPI_Dims_create(2095133040, 40, many);
    CHECK(many[0] == 19 && many[13] == 2 && many[14] == 1 && many[39] == 1);
}

static void an_edge_that_one_rank_names_reaches_both_ends(void) {
    MPI_Comm ring;
    int source, target, weights[2], got;
    MPI_Dist_graph_create(WORLD, rank == 1 ? 4 : 0, (int[]){0, 1, 2, 3}, (int[]){1, 1, 1, 1},
                          (int[]){1, 2, 3, 0}, (int[]){10, 11, 12, 13}, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &source, &weights[0], 1, &target, &weights[1]);
    CHECK(source == previous && target == next);
    CHECK(weights[0] == 10 + previous && weights[1] == 10 + rank);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, &got, 1, MPI_INT, ring);
    CHECK(got == previous);
    MPI_Comm_free(&ring);
}

static void each_bad_argument_has_its_class(void) {
    int data[8] = {0};
    MPI_Comm grid;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_ROOT, MPI_Bcast(data, 1, MPI_INT, 4, WORLD));
    REFUSED(MPI_ERR_COUNT, MPI_Alltoall(data, -1, MPI_INT, data + 4, 1, MPI_INT, WORLD));
    REFUSED(MPI_ERR_BUFFER, MPI_Allreduce(data, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_ERR_OP, MPI_Scan(data, data + 1, 1, MPI_INT, MPI_OP_NULL, WORLD));
    REFUSED(MPI_ERR_TOPOLOGY, MPI_Neighbor_allgather(data, 1, MPI_INT, data + 1, 1, MPI_INT, WORLD));
    REFUSED(MPI_ERR_ARG, MPI_Cart_create(WORLD, 1, (int[]){5}, data, 0, &grid));
}

static void reduce_scatter_in_place_writes_only_the_result(void) {
    int *data = pattern(2 * size, 0);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, data, 2, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < 2 * size; i++)
        CHECK(data[i] == (i < 2 ? size * (2 * rank + i) : i));
    free(data);
}

int main(void) {
    begin();
    RUN(reduce_scatter_in_place_writes_only_the_result);
    RUN(displacements_count_elements_or_bytes);
    RUN(arguments_that_mean_nothing_here_are_not_read);
    RUN(a_persistent_reduction_keeps_its_order_operation_and_type);
    RUN(a_ring_of_two_tells_its_neighbours_apart);
    RUN(dimensions_are_as_even_as_can_be);
    RUN(an_edge_that_one_rank_names_reaches_both_ends);
    RUN(each_bad_argument_has_its_class);
    return MPI_Finalize();
}
