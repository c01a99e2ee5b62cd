/* Collectives while the program computes. To see them end with no call, it watches their buffers. */
#include "check.h"

#include <fenv.h>
#include <pthread.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };

static void an_allreduce_completes_with_no_call(void) {
    int *mine = pattern(LARGE, 0), *sums = calloc(LARGE, sizeof *sums);
    MPI_Request request;
    MPI_Iallreduce(mine, sums, LARGE, MPI_INT, MPI_SUM, WORLD, &request);
    for (int i = 0; i < LARGE; i++)
        while (((volatile int *)sums)[i] != size * i)
            usleep(1000);
    MPI_Wait(&request, IGNORE);
    free(mine);
    free(sums);
}

static void a_reduction_rounds_as_the_program_does(void) {
    double mine = rank == 0 ? 1 : 0x1p-60, sum = 0;
    MPI_Request request;
    fesetround(FE_UPWARD);
    usleep(20000 * rank);
    MPI_Iallreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    usleep(200000);
    MPI_Wait(&request, IGNORE);
    fesetround(FE_TONEAREST);
    CHECK(sum > 1);
}

static pthread_t main_thread;

static void add_on_the_main_thread(void *left, void *right, int *count, MPI_Datatype *datatype) {
    CHECK(pthread_equal(pthread_self(), main_thread));
    for (int i = 0; i < *count; i++)
        ((int *)right)[i] += ((int *)left)[i];
}

static void the_programs_own_reduction_waits_for_its_next_call(void) {
    int one = 1, sum = 0;
    MPI_Op add;
    MPI_Request request;
    MPI_Op_create(add_on_the_main_thread, 1, &add);
    usleep(20000 * rank);
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, add, WORLD, &request);
    usleep(300000);
    MPI_Wait(&request, IGNORE);
    CHECK(sum == size);
    MPI_Op_free(&add);
}

int main(void) {
    main_thread = pthread_self();
    begin();
    RUN(an_allreduce_completes_with_no_call);
    RUN(a_reduction_rounds_as_the_program_does);
    RUN(the_programs_own_reduction_waits_for_its_next_call);
    return MPI_Finalize();
}
