/* Opens its MPI library at run time, as Python does: libmpi.so.12, or each file that it is given. */
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

int main(int argc, char **argv) {
    char version[8192] = "";
    int length;
    void *library = dlopen(argc > 1 ? argv[1] : "libmpi.so.12", RTLD_NOW);
    for (int more = 2; more < argc; more++)
        if (dlopen(argv[more], RTLD_NOW) != library) return 1;
    int (*init)(int *, char ***) = library ? dlsym(library, "MPI_Init") : NULL;
    int (*describe)(char *, int *) = library ? dlsym(library, "MPI_Get_library_version") : NULL;
    int (*finalize)(void) = library ? dlsym(library, "MPI_Finalize") : NULL;
    return !init || !describe || !finalize || init(NULL, NULL) || describe(version, &length) || finalize() ||
           strncmp(version, "Weft", 4);
}
