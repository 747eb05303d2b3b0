/* Pinning threads and binding their memory, by system calls, so as not to need libnuma. */
#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POLICY_BIND = 2, POLICY_INTERLEAVE = 3, HUGE_SIZE_SHIFT = 26 };
#define THP_ALIGNMENT ((size_t)2 << 20)

static struct ids parse_ids(char *text)
{
    struct ids ids = {{0}};
    for (char *range; (range = strsep(&text, ","));) {
        size_t first = parse_number(strsep(&range, "-"), 0, MAX_IDS - 1);
        size_t last = range ? parse_number(range, first, MAX_IDS - 1) : first;
        for (size_t id = first; id <= last; id++)
            ids.bits[id / WORD_BITS] |= 1UL << id % WORD_BITS;
    }
    return ids;
}

struct seat parse_seat(char *text)
{
    char *cgroup = text;
    text = strsep(&cgroup, "@");
    struct seat seat = {.cpus = parse_ids(strsep(&text, "/")), .cgroup = cgroup};
    seat.bound = text != NULL;
    if (seat.bound)
        seat.nodes = parse_ids(strsep(&text, "/"));
    if (text && strcmp(text, "interleave"))
        die("\"%s\" is not a memory policy", text);
    seat.interleave = text != NULL;
    return seat;
}

/* Move this process, with "cgroup.procs", or this thread, with "cgroup.threads". */
void join_cgroup(const char *folder, const char *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    int members = open(path, O_WRONLY);
    if (members < 0 || write(members, "0", 1) < 0)
        die("cannot join %s: %s", path, strerror(errno));
    close(members);
}

void take_seat(const struct seat *seat)
{
    if (seat->cgroup)
        join_cgroup(seat->cgroup, "cgroup.threads");
    if (syscall(SYS_sched_setaffinity, 0, sizeof seat->cpus, &seat->cpus))
        die("cannot pin a thread, as its CPU is offline or outside this cgroup: %s",
            strerror(errno));
}

/* Untouched memory on the seat's nodes: from a pool of huge pages if a size is given and the
 * kernel grants them, else transparent huge pages where those are enabled. */
void *allocate(size_t bytes, const struct seat *seat, size_t pool_page_kib)
{
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    size_t page = pool_page_kib ? pool_page_kib << 10 : THP_ALIGNMENT;
    bytes = (bytes + page - 1) / page * page;
    char *memory = MAP_FAILED;
    if (pool_page_kib) {
        unsigned size = (unsigned)__builtin_ctzl(page) << HUGE_SIZE_SHIFT;
        memory = mmap(NULL, bytes, access, flags | MAP_HUGETLB | (int)size, -1, 0);
    }
    if (memory == MAP_FAILED) {
        memory = mmap(NULL, bytes + THP_ALIGNMENT, access, flags, -1, 0);
        if (memory == MAP_FAILED)
            die("cannot allocate %zu MiB: %s", bytes >> 20, strerror(errno));
        memory += -(uintptr_t)memory % THP_ALIGNMENT;
        madvise(memory, bytes, MADV_HUGEPAGE);
    }
    int policy = seat->interleave ? POLICY_INTERLEAVE : POLICY_BIND;
    if (seat->bound && syscall(SYS_mbind, memory, bytes, policy, &seat->nodes, MAX_IDS, 0))
        die("cannot bind memory to its node: %s", strerror(errno));
    return memory;
}

/* The size of the pages that really back most of a mapping. */
size_t page_kib_at(const void *address)
{
    size_t page = (size_t)getpagesize() >> 10, resident = 0, transparent = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    if (!maps)
        return page;
    bool inside = false;
    for (char line[512]; fgets(line, sizeof line, maps);) {
        unsigned long start, end;
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            inside = start <= (uintptr_t)address && (uintptr_t)address < end;
        if (inside) {
            sscanf(line, "KernelPageSize: %zu", &page);
            sscanf(line, "Rss: %zu", &resident);
            sscanf(line, "AnonHugePages: %zu", &transparent);
        }
    }
    fclose(maps);
    /* A transparent huge page is what one page of 8-byte table entries maps. */
    return 2 * transparent > resident ? page * (page << 10) / 8 : page;
}
