/* Opens its MPI library at run time, as Python does. */
#include <dlfcn.h>
#include <stddef.h>

int main(void) {
    void *library = dlopen("libmpi.so.12", RTLD_NOW);
    int (*init)(int *, char ***) = library ? dlsym(library, "MPI_Init") : NULL;
    int (*finalize)(void) = library ? dlsym(library, "MPI_Finalize") : NULL;
    return !init || !finalize || init(NULL, NULL) || finalize();
}
