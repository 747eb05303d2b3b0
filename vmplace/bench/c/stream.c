/* Memory bandwidth: a variant of STREAM, with its order of kernels and its result check.
 *
 * Each thread has its own part of the three arrays, which it touches first. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_PASSES 8192
#define ROUND 100 /* passes; each multiplies the values by 15, so they overflow after 261 */
#define SPIN_SECONDS 2e-3
#define TOLERANCE 1e-13
#define STAGGER (5 * BLOCK) /* keeps a[i], b[i] and c[i] out of one cache set */

struct worker {
    pthread_t thread;
    struct seat seat;
    double *array[3];
    double error[3]; /* each array's relative error, summed over the elements and rounds */
};

static const struct kernels *kernels;
static struct worker *workers;
static size_t threads, length, least_passes, passes;
static double least_seconds;
static double stamps[MAX_PASSES][KERNELS + 1];

/* Wait for every thread, and return the time at which the last one came. It spins, as waking a
 * sleeping vCPU is slow and would be counted against the guest. After a while it also yields, in
 * case the thread that it waits for needs this CPU. */
static double meet(void)
{
    static atomic_size_t arrived, meetings;
    static double time;
    size_t meeting = meetings;
    if (++arrived == threads) {
        arrived = 0;
        time = now();
        meetings++;
    }
    for (double since = now(); meetings == meeting;) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        if (now() - since > SPIN_SECONDS)
            sched_yield();
    }
    return time;
}

static void fill(struct worker *self)
{
    for (size_t i = 0; i < length; i++) {
        self->array[0][i] = 2.0; /* STREAM starts at 1 and doubles it once */
        self->array[1][i] = 2.0;
        self->array[2][i] = 0.0;
    }
}

/* Replay the passes on scalars, and add up how far the arrays are from them. */
static void check(struct worker *self, size_t count)
{
    double a = 2.0, b = 2.0, c = 0.0;
    while (count--) {
        c = a;
        b = SCALAR * c;
        c = a + b;
        a = b + SCALAR * c;
    }
    const double expected[3] = {a, b, c};
    for (int k = 0; k < 3; k++) {
        double sum = 0;
        for (size_t i = 0; i < length; i++)
            sum += __builtin_fabs(self->array[k][i] - expected[k]);
        self->error[k] += sum / expected[k];
    }
}

static void pass(struct worker *self, double *stamp)
{
    double *a = self->array[0], *b = self->array[1], *c = self->array[2];
    double *const operands[KERNELS][3] = {
        [COPY] = {c, a, a}, [SCALE] = {b, c, c}, [ADD] = {c, a, b}, [TRIAD] = {a, b, c}};
    stamp[0] = meet();
    for (int k = 0; k < KERNELS; k++) {
        kernels->run[k](operands[k][0], operands[k][1], operands[k][2], length);
        stamp[k + 1] = meet();
    }
}

static void *work(void *argument)
{
    struct worker *self = argument;
    take_seat(&self->seat);
    double *memory = allocate(3 * (length + STAGGER) * sizeof(double), &self->seat, 0);
    for (size_t k = 0; k < 3; k++)
        self->array[k] = memory + k * (length + STAGGER);

    double stamp[KERNELS + 1], began = 0;
    size_t done = 0;
    for (bool more = true; more;) {
        if (done % ROUND == 0)
            fill(self);
        pass(self, stamp);
        if (done++ == 0)
            began = stamp[0];
        if (self == workers)
            memcpy(stamps[passes++], stamp, sizeof stamp);
        /* All threads hold the same stamps, so they agree on when to stop. */
        more = done < MAX_PASSES && (done < least_passes || stamp[KERNELS] - began < least_seconds);
        if (!more || done % ROUND == 0)
            check(self, (done - 1) % ROUND + 1);
    }
    return NULL;
}

static void print_wrong_arrays(void)
{
    printf("\"wrong\":\"");
    for (int k = 0; k < 3; k++) {
        double error = 0;
        for (size_t t = 0; t < threads; t++)
            error += workers[t].error[k];
        if (!(error / (double)(length * threads) <= TOLERANCE)) /* NaN is wrong too */
            putchar('a' + k);
    }
    printf("\",");
}

static void report(double began)
{
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC, &tick);
    printf(ANSWER "\"kernels\":\"%s\",\"threads\":%zu,\"elements\":%zu,\"page_kib\":%zu,",
           kernels->name, threads, length * threads, page_kib_at(workers->array[0]));
    print_wrong_arrays();
    printf("\"tick\":%ld.%09ld,\"elapsed\":%.6f,\"passes\":[", (long)tick.tv_sec, tick.tv_nsec,
           now() - began);
    for (size_t p = 0; p < passes; p++)
        for (int k = 0; k <= KERNELS; k++)
            printf("%s%.7f%s", k ? "," : p ? ",[" : "[", stamps[p][k] - began,
                   k == KERNELS ? "]" : "");
    puts("]}");
}

/* ELEMENTS PASSES MILLISECONDS STORES SEAT...: run for at least that many passes and that long. */
void stream(int argc, char **argv)
{
    double began = now();
    threads = (size_t)argc - 4;
    size_t elements = parse_number(argv[0], 1, (size_t)1 << 44);
    length = (elements + threads * BLOCK - 1) / (threads * BLOCK) * BLOCK;
    least_passes = parse_number(argv[1], 2, MAX_PASSES);
    least_seconds = 1e-3 * (double)parse_number(argv[2], 0, 3600000);
    bool non_temporal = !strcmp(argv[3], "non-temporal");
    if (!non_temporal && strcmp(argv[3], "plain"))
        die("\"%s\" is not a kind of store", argv[3]);
    kernels = best_kernels(non_temporal);

    if (!(workers = calloc(threads, sizeof *workers)))
        die("out of memory");
    for (size_t t = 0; t < threads; t++)
        workers[t].seat = parse_seat(argv[4 + t]);
    for (size_t t = 0; t < threads; t++)
        if (workers[t].seat.cgroup) { /* a thread can only move within its process's subtree */
            join_cgroup(workers[t].seat.cgroup, "cgroup.procs");
            break;
        }
    for (size_t t = 0; t < threads; t++)
        workers[t].thread = start_thread(work, &workers[t]);
    for (size_t t = 0; t < threads; t++)
        pthread_join(workers[t].thread, NULL);
    report(began);
}
