/* Locks that are asked for late must not change what the program's order of locking means.
 * Ranks 0 and 1 access ranks 2 and 3. */
#include "check.h"

#include <unistd.h>

enum { PAUSE = 100000 };

static MPI_Win windows[2];
static int parts[2];

static void get(int target, MPI_Win window) {
    int value;
    MPI_Get(&value, 1, MPI_INT, target, 0, 1, MPI_INT, window);
    MPI_Win_flush(target, window);
}

static void a_lock_on_all_passes_a_writer_that_waits(void) {
    if (rank >= 2) {
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, windows[0]);
        MPI_Win_unlock(rank, windows[0]);
        return;
    }
    MPI_Win_lock_all(0, windows[0]);
    get(2 + rank, windows[0]);
    MPI_Barrier(WORLD);
    usleep(PAUSE);
    get(3 - rank, windows[0]);
    MPI_Win_unlock_all(windows[0]);
}

static void lock_in_order(MPI_Win first, MPI_Win second) {
    if (rank >= 2)
        return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, first);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 3, 0, second);
    get(2 + rank, rank == 0 ? first : second);
    usleep(PAUSE);
    get(3 - rank, rank == 0 ? second : first);
    MPI_Win_unlock(3, second);
    MPI_Win_unlock(2, first);
}

static void locks_are_taken_in_the_order_of_the_calls(void) { lock_in_order(windows[0], windows[0]); }

static void that_holds_across_windows(void) { lock_in_order(windows[0], windows[1]); }

static void a_flush_of_all_waits_for_a_lock(void) {
    int is_released = 0;
    if (rank == 2)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, windows[0]);
    MPI_Barrier(WORLD);
    if (rank == 2) {
        usleep(PAUSE);
        MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, windows[1]);
        parts[1] = 1;
        MPI_Win_unlock(2, windows[1]);
        MPI_Win_unlock(2, windows[0]);
    } else if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, windows[0]);
        MPI_Win_flush_all(windows[0]);
        MPI_Win_unlock(2, windows[0]);
        MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, windows[1]);
        MPI_Get(&is_released, 1, MPI_INT, 2, 0, 1, MPI_INT, windows[1]);
        MPI_Win_unlock(2, windows[1]);
        CHECK(is_released);
    }
}

int main(void) {
    begin();
    for (int i = 0; i < LENGTH(windows); i++)
        MPI_Win_create(parts + i, sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, windows + i);
    RUN(a_flush_of_all_waits_for_a_lock);
    RUN(a_lock_on_all_passes_a_writer_that_waits);
    RUN(locks_are_taken_in_the_order_of_the_calls);
    RUN(that_holds_across_windows);
    for (int i = 0; i < LENGTH(windows); i++)
        MPI_Win_free(windows + i);
    return MPI_Finalize();
}
