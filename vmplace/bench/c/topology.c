/* The CPUs, caches and nodes that this kernel shows, as sysfs words them. */
#include "harness.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define SYSTEM "/sys/devices/system"

/* A file's content, empty if it is missing. Valid until the next call. */
static char *content(const char *folder, const char *name)
{
    static char text[1 << 16];
    char path[512];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
    if (file)
        fclose(file);
    text[size && text[size - 1] == '\n' ? size - 1 : size] = 0;
    return text;
}

/* The number after a label, or 0. */
static long field(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? atol(found + strlen(label)) : 0;
}

/* A JSON array of the entries of a folder that match a pattern and pass a test.
 * Not by glob(), which would link the C library's user database into a static program. */
static void print_each(const char *parent, const char *child, const char *pattern,
                       bool wanted(const char *), void print(const char *))
{
    char folder[256], path[512];
    snprintf(folder, sizeof folder, "%s/%s", parent, child);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    putchar('[');
    for (int i = 0, printed = 0; i < count; free(entries[i++])) {
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (fnmatch(pattern, entries[i]->d_name, 0) || (wanted && !wanted(path)))
            continue;
        printf(printed++ ? ",{" : "{");
        print(path);
        putchar('}');
    }
    putchar(']');
    free(entries);
}

static bool holds_data(const char *cache)
{
    return strcmp(content(cache, "type"), "Instruction");
}

static void print_cache(const char *cache)
{
    printf("\"level\":%d,", atoi(content(cache, "level")));
    printf("\"kib\":%ld,", atol(content(cache, "size")));
    printf("\"cpus\":\"%s\"", content(cache, "shared_cpu_list"));
}

static bool is_online(const char *cpu)
{
    return strcmp(content(cpu, "online"), "0") && *content(cpu, "topology/thread_siblings_list");
}

/* Isolated CPUs are outside the inherited affinity but can be used; those outside the cgroup
 * cannot. Only trying tells them apart. */
static bool is_usable(const char *id)
{
    char text[16];
    snprintf(text, sizeof text, "%s", id);
    struct seat seat = parse_seat(text);
    return !sched_setaffinity(0, sizeof seat.cpus, (cpu_set_t *)&seat.cpus);
}

static void print_cpu(const char *cpu)
{
    const char *id = cpu + strlen(SYSTEM "/cpu/cpu");
    printf("\"id\":%s,\"usable\":%s,", id, is_usable(id) ? "true" : "false");
    printf("\"socket\":%d,", atoi(content(cpu, "topology/physical_package_id")));
    printf("\"siblings\":\"%s\",\"caches\":", content(cpu, "topology/thread_siblings_list"));
    print_each(cpu, "cache", "index[0-9]*", holds_data, print_cache);
}

static void print_pool(const char *pool)
{
    printf("\"page_kib\":%ld,", field(pool, "/hugepages-"));
    printf("\"total\":%ld,", atol(content(pool, "nr_hugepages")));
    printf("\"free\":%ld", atol(content(pool, "free_hugepages")));
}

static void print_node(const char *node)
{
    printf("\"id\":%s,\"cpus\":\"%s\",", node + strlen(SYSTEM "/node/node"),
           content(node, "cpulist"));
    char *text = content(node, "meminfo");
    printf("\"memory_kib\":%ld,\"available_kib\":%ld,", field(text, "MemTotal:"),
           field(text, "MemFree:") + field(text, "Inactive(file):") + field(text, "Active(file):"));
    printf("\"distances\":[");
    const char *comma = "";
    for (char *word = strtok(content(node, "distance"), " "); word; word = strtok(NULL, " ")) {
        printf("%s%s", comma, word);
        comma = ",";
    }
    printf("],\"pools\":");
    print_each(node, "hugepages", "hugepages-*kB", NULL, print_pool);
}

/* Whether QEMU emulates this CPU in software. Under KVM or another hypervisor it is a real one. */
static bool is_emulated(void)
{
#ifdef __x86_64__
    /* The leaf in which a hypervisor names itself. The CPU's model and flags do not tell. */
    unsigned leaves, name[3];
    __cpuid(0x40000000, leaves, name[0], name[1], name[2]);
    (void)leaves;
    return !memcmp(name, "TCGTCGTCGTCG", sizeof name);
#else
    /* Arm reserves implementer 0 for software, and QEMU's "max" CPU has it. */
    const char *id = content(SYSTEM, "cpu/cpu0/regs/identification/midr_el1");
    return *id && !(strtoull(id, NULL, 16) >> 24 & 0xff);
#endif
}

/* Whether this machine is a guest of any hypervisor. */
static bool is_virtual(void)
{
#ifdef __x86_64__
    unsigned a, b, features, d;
    __cpuid(1, a, b, features, d);
    return features >> 31;
#else
    /* Arm has no such bit. The firmware of QEMU's and Hyper-V's guests says so. */
    return strstr(content("/sys/class/dmi/id", "product_name"), "Virtual Machine");
#endif
}

void topology(void)
{
    const char *text = content("/proc", "meminfo");
    printf(ANSWER "\"memory_kib\":%ld,\"available_kib\":%ld,", field(text, "MemTotal:"),
           field(text, "MemAvailable:"));
    printf("\"default_page_kib\":%ld,\"cpus\":", field(text, "Hugepagesize:"));
    print_each(SYSTEM, "cpu", "cpu[0-9]*", is_online, print_cpu);
    printf(",\"nodes\":");
    print_each(SYSTEM, "node", "node[0-9]*", NULL, print_node);
    printf(",\"virtual\":%s", is_virtual() ? "true" : "false");
    printf(",\"emulated\":%s}\n", is_emulated() ? "true" : "false");
}
