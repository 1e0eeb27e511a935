/* Loads NCCL by name, as programs do, and prints the version that it reports. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *nccl = dlopen("libnccl.so.2", RTLD_NOW);
    int (*get_version)(int *) = nccl ? dlsym(nccl, "ncclGetVersion") : NULL;
    if (!get_version) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int version = 0;
    int result = get_version(&version);
    printf("%d\n", version);
    return result;
}
