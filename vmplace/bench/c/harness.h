/* What the parts of the harness share. docs/bench.md describes its commands and output. */
#ifndef HARNESS_H
#define HARNESS_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Every answer is one line of JSON that starts with this. */
#define ANSWER "{\"format\":\"vmplace-harness\",\"version\":1,"

#define MAX_IDS 16384
#define WORD_BITS (8 * sizeof(unsigned long))

/* CPUs or nodes, as the kernel's system calls take them. */
struct ids {
    unsigned long bits[MAX_IDS / WORD_BITS];
};

/* Where a thread runs and where its memory is: CPUS[/NODES[/interleave]][@CGROUP]. */
struct seat {
    struct ids cpus, nodes;
    bool bound, interleave;
    const char *cgroup; /* the folder of a threaded cgroup to join, or NULL */
};

/* main.c */
int run(int argc, char **argv);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
size_t parse_number(const char *text, size_t least, size_t most);
double now(void);
pthread_t start_thread(void *(*work)(void *), void *argument);

/* seat.c */
struct seat parse_seat(char *text);
void join_cgroup(const char *folder, const char *file);
void take_seat(const struct seat *seat);
void *allocate(size_t bytes, const struct seat *seat, size_t pool_page_kib);
size_t page_kib_at(const void *address);

/* kernels.c */
enum { COPY, SCALE, ADD, TRIAD, KERNELS };
#define SCALAR 3.0
#define BLOCK 32 /* doubles; a kernel's length is a multiple of this */
typedef void kernel(double *out, const double *x, const double *y, size_t length);
struct kernels {
    const char *name;
    kernel *run[KERNELS];
};
const struct kernels *best_kernels(bool non_temporal);

/* One command each. */
void topology(void);
void stream(int argc, char **argv);
void latency(char **argv);
void noise(int argc, char **argv);
void load(int argc, char **argv);
_Noreturn void serve(void);

#endif
