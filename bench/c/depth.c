/* The cost of a message when the matcher's queues are deep. Message i has tag i, and carries
 * word i of a buffer. */
#include "rows.h"

struct queue {
    int depth;
    int source; /* what the receives name */
    bool any_tag;
    int *order; /* the tags, in the order that goes against the queue's */
    uint64_t *words;
    MPI_Request *requests;
};

static void receive_posted(void *state, long iterations) {
    const struct queue *queue = state;
    for (long round = 0; round < iterations; round++) {
        for (int i = 0; rank == 1 && i < queue->depth; i++)
            MPI_Irecv(&queue->words[i], 8, MPI_BYTE, queue->source,
                      queue->any_tag ? MPI_ANY_TAG : i, WORLD, &queue->requests[i]);
        signal_from(1);
        if (rank == 1)
            MPI_Waitall(queue->depth, queue->requests, MPI_STATUSES_IGNORE);
        for (int i = 0; rank == 0 && i < queue->depth; i++)
            MPI_Send(&queue->words[queue->order[i]], 8, MPI_BYTE, 1, queue->order[i], WORLD);
    }
}

static void receive_unexpected(void *state, long iterations) {
    const struct queue *queue = state;
    for (long round = 0; round < iterations; round++) {
        for (int i = 0; rank == 0 && i < queue->depth; i++)
            MPI_Isend(&queue->words[i], 8, MPI_BYTE, 1, i, WORLD, &queue->requests[i]);
        signal_from(0);
        if (rank == 0)
            MPI_Waitall(queue->depth, queue->requests, MPI_STATUSES_IGNORE);
        for (int i = 0; rank == 1 && i < queue->depth; i++)
            MPI_Recv(&queue->words[queue->order[i]], 8, MPI_BYTE, 0, queue->order[i], WORLD,
                     MPI_STATUS_IGNORE);
        signal_from(1);
    }
}

static void shuffle(int *items, int count) {
    uint64_t random = 1;
    for (int i = count - 1; i > 0; i--) {
        random = random * 6364136223846793005 + 1442695040888963407;
        int other = (int)((random >> 33) % (uint64_t)(i + 1)), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

static double per_message(struct queue queue, void (*round)(void *, long)) {
    size_t depth = (size_t)queue.depth;
    if (depth == 0 || depth > TAG_SIGNAL)
        fail("the depth is out of range");
    queue.order = (int *)allocate(depth * sizeof(int));
    queue.words = (uint64_t *)allocate(depth * 8);
    queue.requests = (MPI_Request *)allocate(depth * sizeof(MPI_Request));
    for (int i = 0; i < queue.depth; i++)
        queue.order[i] = i;
    if (!queue.any_tag)
        shuffle(queue.order, queue.depth);
    if (rank == 0)
        fill(queue.words, depth * 8, 0);

    double seconds = seconds_per_iteration(round, &queue);
    check(queue.words, depth * 8, 0);
    free(queue.order);
    free(queue.words);
    free(queue.requests);
    return seconds / queue.depth * 1e6;
}

double posted(const struct row *row) {
    return per_message((struct queue){.depth = (int)row->size}, receive_posted);
}

double any_source(const struct row *row) {
    struct queue queue = {.depth = (int)row->size, .source = MPI_ANY_SOURCE};
    return per_message(queue, receive_posted);
}

double unexpected(const struct row *row) {
    return per_message((struct queue){.depth = (int)row->size}, receive_unexpected);
}

/* Receives of any tag from one source match at the queue's head, which shows nothing. So the
 * first half of the queue waits for another source: the receiver itself. */
double any_tag(const struct row *row) {
    int half = (int)row->size / 2;
    MPI_Request *ahead = (MPI_Request *)allocate((size_t)half * sizeof(MPI_Request));
    for (int i = 0; i < half; i++)
        MPI_Irecv(NULL, 0, MPI_BYTE, rank, MPI_ANY_TAG, WORLD, &ahead[i]);
    double cost = per_message((struct queue){.depth = half, .any_tag = true}, receive_posted);
    for (int i = 0; i < half; i++)
        MPI_Send(NULL, 0, MPI_BYTE, rank, 0, WORLD);
    MPI_Waitall(half, ahead, MPI_STATUSES_IGNORE);
    free(ahead);
    return cost;
}
