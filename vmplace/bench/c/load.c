/* A stand-in for a busy host's own work, light enough to run beside production guests.
 *
 * Each thread has the lowest priority, and sleeps for three quarters of the time. It maps, writes
 * and unmaps a little memory, which causes page faults, cache misses and TLB flushes. */
#include "harness.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define BYTES ((size_t)1 << 20)
#define REST 3 /* times as long as the work took */
#define LOWEST_PRIORITY 19

static double cpu_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static pthread_barrier_t seated;

static void *work(void *seat)
{
    take_seat(seat);
    pthread_barrier_wait(&seated);
    for (;;) {
        double began = cpu_seconds();
        char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            die("cannot allocate memory for the load: %s", strerror(errno));
        memset(memory, 1, BYTES);
        munmap(memory, BYTES);
        usleep((useconds_t)(1e6 * REST * (cpu_seconds() - began)) + 1000);
    }
    return NULL;
}

/* MILLISECONDS SEAT...: it ends after that time, or when its standard input is closed. The kernel
 * closes a pipe when its writer dies, so the load cannot outlive even a killed vmplace. */
void load(int argc, char **argv)
{
    int milliseconds = (int)parse_number(argv[0], 1, 2 * 86400000);
    prctl(PR_SET_NAME, "vmplace-load");
    if (setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY)) /* the threads inherit it */
        die("cannot lower the load's priority: %s", strerror(errno));
    struct seat *seats = calloc((size_t)argc, sizeof *seats);
    if (!seats)
        die("out of memory");
    pthread_barrier_init(&seated, NULL, (unsigned)argc);
    for (int t = 1; t < argc; t++) {
        seats[t] = parse_seat(argv[t]);
        start_thread(work, &seats[t]);
    }
    pthread_barrier_wait(&seated); /* so that a thread that cannot start is always reported */
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds);
}
