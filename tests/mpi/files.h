/* What the tests of files share. Each runs in the directory that its first argument names. */
#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define OK(call) REFUSED(MPI_SUCCESS, call)
#define NAME "data"
#define NEW (MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

static inline void begin_in(const char *directory) {
    begin();
    CHECK(chdir(directory) == 0);
}

static inline MPI_File open_as(int mode) {
    MPI_File file;
    OK(MPI_File_open(WORLD, NAME, mode, MPI_INFO_NULL, &file));
    return file;
}

static inline void set_hint(MPI_File file, const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

/* Commits the filetype, and frees it: the view must keep what it needs. */
static inline void set_view(MPI_File file, MPI_Offset start, MPI_Datatype etype, MPI_Datatype filetype, const char *as) {
    MPI_Type_commit(&filetype);
    OK(MPI_File_set_view(file, start, etype, filetype, as, MPI_INFO_NULL));
    MPI_Type_free(&filetype);
}

/* Each of `among` ranks sees `ints` ints in turn, from `start` on. */
static inline void interleave(MPI_File file, MPI_Offset start, int ints, int among) {
    MPI_Datatype piece;
    int all = ints * among, first = ints * rank;
    MPI_Type_create_subarray(1, &all, &ints, &first, MPI_ORDER_C, MPI_INT, &piece);
    set_view(file, start, MPI_INT, piece, "native");
}

/* Reads the file without MPI, once all ranks have come, and gives the number of bytes. */
static inline long read_plainly(void *into, size_t length, off_t offset) {
    MPI_Barrier(WORLD);
    int descriptor = open(NAME, O_RDONLY);
    long got = pread(descriptor, into, length, offset);
    CHECK(got >= 0 && close(descriptor) == 0);
    MPI_Barrier(WORLD);
    return got;
}

static inline int mentions(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    return strstr(text, words) != NULL;
}
