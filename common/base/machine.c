#include "base/machine.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/strings.h"
#include "base/text.h"

enum {
    SYSTEM_FILE_LIMIT = 16 * 1024
};

/* The word at `index` of a system file, if there is one and it is a number. */
static bool read_number(const char *path, size_t index, uint64_t *out) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    return !mu_failed(mu_file_read_text(path, SYSTEM_FILE_LIMIT, &text)) &&
           !mu_failed(mu_strings_split(&words, text, " ")) && index < words.count &&
           !mu_failed(mu_parse_count(words.items[index], out));
}

static bool count_cores(uint64_t quota, uint64_t period, uint64_t *out) {
    if (period > 0)
        *out = mu_divide_up(quota, period);
    return period > 0;
}

static bool read_cores(const char *path, uint64_t *out) {
    uint64_t quota = 0;
    uint64_t period = 0;
    return read_number(path, 0, &quota) && read_number(path, 1, &period) &&
           count_cores(quota, period, out);
}

/* The first version of cgroups has the period in a file beside the quota's. */
static bool read_old_cores(const char *path, uint64_t *out) {
    mu_path beside;
    uint64_t quota = 0;
    uint64_t period = 0;
    return !mu_failed(mu_path_format(&beside, "%.*scpu.cfs_period_us",
                                     (int)(mu_path_base(path) - path), path)) &&
           read_number(path, 0, &quota) && read_number(beside.text, 0, &period) &&
           count_cores(quota, period, out);
}

static bool read_bytes(const char *path, uint64_t *out) {
    return read_number(path, 0, out);
}

/* Lowers `limit` to what `file` says in this process's cgroup or in any above it. `controllers` is
 * empty, or names a hierarchy of the first version. */
static uint64_t within_cgroup(uint64_t limit, const char *controllers, const char *file,
                              bool (*read_limit)(const char *path, uint64_t *out)) {
    MU_SCOPED(mu_free_drop) char *groups = NULL;
    if (mu_failed(mu_file_read_text("/proc/self/cgroup", SYSTEM_FILE_LIMIT, &groups)))
        return limit;
    char key[32] = "";
    mu_text_append(key, sizeof key, ":%s:/", controllers);
    char *group = strstr(groups, key);
    if (!group)
        return limit;
    group += strlen(key) - 1;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        mu_path path;
        uint64_t value = 0;
        if (!mu_failed(mu_path_format(&path, "/sys/fs/cgroup/%s%s/%s", controllers, group, file)) &&
            read_limit(path.text, &value))
            limit = MU_MIN(limit, value);
    }
    return limit;
}

uint32_t mu_machine_cores(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t usable = within_cgroup((uint64_t)MU_MAX(cores, 1), "", "cpu.max", read_cores);
    usable = within_cgroup(usable, "cpu,cpuacct", "cpu.cfs_quota_us", read_old_cores);
    usable = within_cgroup(usable, "cpu", "cpu.cfs_quota_us", read_old_cores);
    return (uint32_t)MU_MAX(usable, 1);
}

uint64_t mu_machine_memory(void) {
    uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t usable = within_cgroup(physical, "", "memory.max", read_bytes);
    return within_cgroup(usable, "memory", "memory.limit_in_bytes", read_bytes);
}

uint64_t mu_machine_resident_bytes(void) {
    uint64_t pages = 0;
    return read_number("/proc/self/statm", 1, &pages) ? pages * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

mu_host_name mu_machine_name(void) {
    mu_host_name name = {""};
    if (gethostname(name.text, sizeof name.text - 1) != 0)
        return (mu_host_name){"unknown"};
    mu_text_clean(name.text);
    return name;
}
