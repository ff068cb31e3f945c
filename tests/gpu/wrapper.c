/* Stands in front of the real libcuda.so.1 or libnvidia-ml.so.1, to make it slow or broken without
 * touching a card. It is built with -DSTART= the call that starts the library, -DREAL= the name of a
 * link to the real one, which gives every other call, and -DFILES= a path. Each start adds a line to
 * FILES.starts, sleeps for the seconds in FILES.delay, and fails with the status in FILES.status. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#define QUOTED(name) #name
#define NAME(name) QUOTED(name)

static int number_in(const char *path) {
    int number = 0;
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%d", &number) != 1) number = 0;
    if (file) fclose(file);
    return number;
}

int START(unsigned flags) {
    FILE *starts = fopen(FILES ".starts", "a");
    if (starts) fprintf(starts, "%d\n", getpid()), fclose(starts);
    sleep(number_in(FILES ".delay"));
    int status = number_in(FILES ".status");
    int (*real)(unsigned) = dlsym(dlopen(REAL, RTLD_NOW), NAME(START));
    return status ? status : real(flags);
}
