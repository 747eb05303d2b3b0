/* The command line. The harness only measures: vmplace chooses sizes and CPUs, and judges. */
#include "harness.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr); /* when many threads fail, one speaks */
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(1);
}

size_t parse_number(const char *text, size_t least, size_t most)
{
    char *end;
    size_t number = strtoull(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        die("\"%s\" is not a number from %zu to %zu", text, least, most);
    return number;
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

pthread_t start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, argument);
    if (error)
        die("cannot start a thread: %s", strerror(error));
    return thread;
}

/* If memory runs out, the kernel should kill the harness and not a guest or a database. */
static void volunteer_for_oom_kill(void)
{
    FILE *score = fopen("/proc/self/oom_score_adj", "w");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
}

int run(int argc, char **argv)
{
    volunteer_for_oom_kill();
    if (argc == 1 && !strcmp(argv[0], "topology"))
        topology();
    else if (argc >= 6 && !strcmp(argv[0], "stream"))
        stream(argc - 1, argv + 1);
    else if (argc == 5 && !strcmp(argv[0], "latency"))
        latency(argv + 1);
    else if (argc >= 4 && !strcmp(argv[0], "noise"))
        noise(argc - 1, argv + 1);
    else if (argc >= 3 && !strcmp(argv[0], "load"))
        load(argc - 1, argv + 1);
    else
        die("usage: harness topology\n"
            "       harness stream ELEMENTS PASSES MILLISECONDS non-temporal|plain SEAT...\n"
            "       harness latency KIB REPEATS POOL_PAGE_KIB SEAT\n"
            "       harness noise MILLISECONDS LISTED SEAT...\n"
            "       harness load MILLISECONDS SEAT...\n"
            "A SEAT is one thread: CPUS[/NODES[/interleave]][@CGROUP], such as 3 or 0-3,8/1.");
    return fflush(stdout) != 0;
}

int main(int argc, char **argv)
{
    if (getpid() == 1 && !strcmp(argv[0], "/init"))
        serve();
    return run(argc - 1, argv + 1);
}
