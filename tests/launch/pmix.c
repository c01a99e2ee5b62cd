/* A libpmix that keeps its store and its fences in the folder that PMIX_NAMESPACE names, as if
 * each rank had a host of its own. It has the limits of Slurm's server or, with -DFLUX, of Flux's. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, ERR_TIMEOUT = -24, ERR_NOT_FOUND = -46, ERR_NOT_SUPPORTED = -47 };
enum { ERR_NOT_IMPLEMENTED = -48, OPERATION_SUCCEEDED = -157 };
enum { TYPE_BOOL = 1, TYPE_UINT32 = 14, TYPE_BYTE_OBJECT = 27 };
enum { LONGEST_VALUE = 1 << 20 };

#ifdef FLUX
static const bool fetches_on_demand = false, fences_time_out = false;
#else
static const bool fetches_on_demand = true, fences_time_out = true;
#endif
/* Stands for Slurm's 300 s. The first fence is spared, since ranks may be slow to start. */
enum { FENCE_TIMEOUT_MS = 100 };

typedef struct {
    char namespace[256];
    uint32_t rank;
} Proc;

typedef struct {
    uint16_t type;
    union {
        bool flag;
        uint32_t uint32;
        struct {
            char *bytes;
            size_t size;
        } object;
        void *largest[3];
    } data;
} Value;

typedef struct {
    char key[512];
    uint32_t flags;
    Value value;
} Info;

static int rank, size, fences;
static bool collected;

/* The file that holds `owner`'s record if `fence` is 0, or else shows that it is in that fence. */
static const char *path(int fence, int owner) {
    static char text[4096];
    snprintf(text, sizeof text, "%s/%d.%d", getenv("PMIX_NAMESPACE"), fence, owner);
    return text;
}

static void store(int fence, const char *bytes, size_t length) {
    FILE *file = fopen(path(fence, rank), "w");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file)) abort();
}

int PMIx_Init(Proc *me, Info *info, size_t count) {
    me->rank = rank = atoi(getenv("PMIX_RANK"));
    size = atoi(getenv("SLURM_STEP_NUM_TASKS"));
    return SUCCESS;
}

int PMIx_Put(uint8_t scope, const char *key, Value *value) {
    store(0, value->data.object.bytes, value->data.object.size);
    return SUCCESS;
}

int PMIx_Commit(void) { return SUCCESS; }

int PMIx_Fence(const Proc *procs, size_t proc_count, const Info *info, size_t count) {
    for (const Info *it = info; it < info + count; it++)
        collected |= !strcmp(it->key, "pmix.collect") && it->value.type == TYPE_BOOL &&
                     it->value.data.flag;
    store(++fences, "", 0);
    for (int other = 0, waited = 0; other < size; other++)
        while (access(path(fences, other), F_OK)) {
            if (fences_time_out && fences > 1 && ++waited > FENCE_TIMEOUT_MS) return ERR_TIMEOUT;
            usleep(1000);
        }
    return SUCCESS;
}

int PMIx_Fence_nb(const Proc *procs, size_t proc_count, const Info *info, size_t count,
                  void (*done)(int, void *), void *context) {
    int status = PMIx_Fence(procs, proc_count, info, count);
    return status == SUCCESS ? OPERATION_SUCCEEDED : status;
}

int PMIx_Get(const Proc *owner, const char *key, const Info *info, size_t count, Value **out) {
    bool is_size = !strcmp(key, "pmix.job.size");
    if (!is_size && strcmp(key, "weft.record")) return ERR_NOT_FOUND;
    if (!is_size && !collected && !fetches_on_demand) return ERR_NOT_IMPLEMENTED;
    Value *value = *out = malloc(sizeof *value);
    if (is_size) {
        *value = (Value){TYPE_UINT32, {.uint32 = size}};
        return SUCCESS;
    }
    FILE *file = fopen(path(0, owner->rank), "r");
    char *bytes = malloc(LONGEST_VALUE);
    *value = (Value){TYPE_BYTE_OBJECT, {.object = {bytes, fread(bytes, 1, LONGEST_VALUE, file)}}};
    fclose(file);
    return SUCCESS;
}

int PMIx_Spawn(const Info *info, size_t count, const void *apps, size_t app_count, char *job) {
    return ERR_NOT_SUPPORTED;
}

int PMIx_Publish(const Info *info, size_t count) { return ERR_NOT_SUPPORTED; }

int PMIx_Lookup(void *names, size_t name_count, const Info *info, size_t count) {
    return ERR_NOT_SUPPORTED;
}

int PMIx_Unpublish(char **names, const Info *info, size_t count) { return ERR_NOT_SUPPORTED; }

int PMIx_Finalize(const Info *info, size_t count) { return SUCCESS; }

int PMIx_Abort(int status, const char *message, Proc *procs, size_t count) { return SUCCESS; }

const char *PMIx_Error_string(int status) {
    return status == ERR_TIMEOUT ? "TIMEOUT" : "NOT-IMPLEMENTED";
}
