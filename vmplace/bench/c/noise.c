/* Gaps in the clock. Each thread does nothing but read its CPU's counter, so a long step between
 * two readings is time that something else took from the thread. */
#include "harness.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The lower bound of each bucket of the histogram, in microseconds. The last has no upper bound. */
static const unsigned BOUNDS[] = {1,   2,    5,    10,   20,    50,    100,   200,
                                  500, 1000, 2000, 5000, 10000, 20000, 50000, 100000};
#define BUCKETS (sizeof BOUNDS / sizeof *BOUNDS)

#define ASK_MICROSECONDS 5 /* after such a gap, a thread asks the kernel whether other tasks ran */
#define COLD_FACTOR 20

struct gap {
    uint64_t start, length; /* in ticks */
};

struct spinner {
    pthread_t thread;
    struct seat seat;
    uint64_t loops, ticks, lost, longest, counts[BUCKETS];
    uint64_t preempted; /* the ticks of the gaps that went to this machine's other tasks */
    int schedstat;
    uint64_t waited_ns, asked, time_to_ask; /* see new_wait and time_to_ask */
    size_t listed;
    struct gap *list;
};

/* The counter and CLOCK_MONOTONIC at one moment. */
struct moment {
    uint64_t ticks;
    double seconds;
};

static struct moment origin;
static double ticks_per_us;
static uint64_t duration;
static size_t most_listed;

static inline uint64_t ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t count; /* without the barrier, the CPU may read the counter ahead of time */
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
    return count;
#endif
}

/* The closest of several pairs of readings, as an interrupt can come between any two. */
static struct moment moment(void)
{
    struct moment best = {0};
    uint64_t narrowest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = ticks();
        double seconds = now();
        uint64_t width = ticks() - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct moment){before + width / 2, seconds};
        }
    }
    return best;
}

static void calibrate(const struct seat *seat)
{
    take_seat(seat); /* the counters of two CPUs may differ */
    origin = moment();
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    struct moment later = moment();
    ticks_per_us = (double)(later.ticks - origin.ticks) / (later.seconds - origin.seconds) / 1e6;
    if (!(ticks_per_us >= 1))
        die("the CPU's counter is too slow to time a microsecond");
}

static double microseconds(uint64_t count)
{
    return (double)count / ticks_per_us;
}

/* The ticks for which the thread has waited behind other tasks of this machine since the last call.
 * A hypervisor that takes the whole vCPU away causes no such wait, which tells a host's noise from
 * the guest's own. A kernel that does not count the wait gives 0. */
static uint64_t new_wait(struct spinner *self)
{
    char text[80] = "";
    const char *second = NULL;
    if (pread(self->schedstat, text, sizeof text - 1, 0) <= 0 || !(second = strchr(text, ' ')))
        return 0;
    uint64_t before = self->waited_ns;
    self->waited_ns = strtoull(second, NULL, 10);
    return (uint64_t)((double)(self->waited_ns - before) * ticks_per_us / 1e3);
}

/* How long `new_wait` may take, with cold caches, before its own time counts as a gap. */
static uint64_t time_to_ask(struct spinner *self)
{
    uint64_t fastest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = ticks();
        new_wait(self);
        uint64_t took = ticks() - before;
        fastest = took < fastest ? took : fastest;
    }
    return COLD_FACTOR * fastest;
}

static __attribute__((noinline)) void record(struct spinner *self, uint64_t start, uint64_t length)
{
    if (start == self->asked && length < self->time_to_ask)
        return;
    if (self->listed < most_listed)
        self->list[self->listed++] = (struct gap){start, length};
    if (microseconds(length) >= ASK_MICROSECONDS) {
        uint64_t wait = new_wait(self);
        self->asked = start + length;
        wait = wait < length ? wait : length;
        self->preempted += wait;
        length -= wait;
    }
    size_t buckets = 0; /* those whose lower bound it reaches */
    while (buckets < BUCKETS && microseconds(length) >= BOUNDS[buckets])
        buckets++;
    if (buckets) {
        self->counts[buckets - 1]++;
        self->lost += length;
        self->longest = length > self->longest ? length : self->longest;
    }
}

/* Each reading is compared with the one before it, so the time between two loops is watched, too. */
static void *spin(void *argument)
{
    struct spinner *self = argument;
    take_seat(&self->seat);
    self->schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    self->time_to_ask = time_to_ask(self);
    const int64_t least = (int64_t)(BOUNDS[0] * ticks_per_us + 0.5);
    const uint64_t began = ticks(), end = began + duration;
    uint64_t last = began, loops = 0;
    do {
        uint64_t next = ticks();
        if (__builtin_expect((int64_t)(next - last) >= least, 0))
            record(self, last, next - last);
        last = next;
        loops++;
    } while (last < end);
    self->loops = loops;
    self->ticks = last - began;
    return NULL;
}

static void print_spinner(const struct spinner *self)
{
    printf("{\"loops\":%" PRIu64 ",\"spun_us\":%.3f,\"lost_us\":%.3f,\"longest_us\":%.3f,",
           self->loops, microseconds(self->ticks), microseconds(self->lost),
           microseconds(self->longest));
    printf("\"preempted_us\":%.3f,\"counts\":{", microseconds(self->preempted));
    for (size_t b = 0; b < BUCKETS; b++)
        printf("%s\"%u\":%" PRIu64, b ? "," : "", BOUNDS[b], self->counts[b]);
    printf("},\"gaps\":[");
    for (size_t g = 0; g < self->listed; g++)
        printf("%s{\"at\":%.7f,\"us\":%.3f}", g ? "," : "",
               origin.seconds + microseconds(self->list[g].start - origin.ticks) / 1e6,
               microseconds(self->list[g].length));
    printf("]}");
}

/* MILLISECONDS LISTED SEAT...: each thread also lists its first LISTED gaps, with their times. */
void noise(int argc, char **argv)
{
    size_t threads = (size_t)argc - 2, milliseconds = parse_number(argv[0], 1, 86400000);
    most_listed = parse_number(argv[1], 0, (size_t)1 << 20);
    struct spinner *spinners = calloc(threads, sizeof *spinners);
    if (!spinners)
        die("out of memory");
    for (size_t t = 0; t < threads; t++) {
        size_t bytes = (most_listed + 1) * sizeof(struct gap);
        spinners[t].seat = parse_seat(argv[2 + t]);
        if (!(spinners[t].list = malloc(bytes)))
            die("out of memory");
        memset(spinners[t].list, 0xff, bytes); /* a page fault while spinning would be a gap */
    }
    calibrate(&spinners[0].seat);
    duration = (uint64_t)(1e3 * (double)milliseconds * ticks_per_us);
    /* The first seat comes last, as this thread is on its CPU. */
    for (size_t t = threads; t-- > 0;)
        spinners[t].thread = start_thread(spin, &spinners[t]);
    for (size_t t = 0; t < threads; t++)
        pthread_join(spinners[t].thread, NULL);

    printf(ANSWER "\"threads\":[");
    for (size_t t = 0; t < threads; t++) {
        printf("%s", t ? "," : "");
        print_spinner(&spinners[t]);
    }
    puts("]}");
}
