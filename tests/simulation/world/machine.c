/* What a process would ask of its machine: the clock, chance, the hardware, the disk and a log. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/address.h"
#include "base/log.h"
#include "base/machine.h"
#include "coordinator/store/database.h"
#include "trust/key.h"
#include "world/kernel.h"

#define FIRST_UNIX_MS INT64_C(1800000000000)

enum {
    SLOW_DISK_ODDS = 30
};

STAND_IN(mu_time, mu_now, void) {
    return sim_now();
}

STAND_IN(int64_t, mu_unix_now_ms, void) {
    return FIRST_UNIX_MS + sim_now() / MU_MILLISECOND;
}

STAND_IN(int64_t, mu_unix_now, void) {
    return mu_unix_now_ms() / 1000;
}

STAND_IN(mu_status, mu_random_number, uint64_t *out) {
    *out = sim_random();
    return MU_OK;
}

STAND_IN(mu_status, mu_id_generate, char prefix, char out[static MU_ID_SIZE]) {
    static unsigned made[UCHAR_MAX + 1];
    snprintf(out, MU_ID_SIZE, "%c-%u", prefix, ++made[(unsigned char)prefix]);
    return MU_OK;
}

STAND_IN(uint32_t, mu_machine_cores, void) {
    return 1;
}

STAND_IN(uint64_t, mu_machine_memory, void) {
    return 8 * MU_GIB;
}

STAND_IN(uint64_t, mu_machine_resident_bytes, void) {
    return MU_MIB;
}

STAND_IN(mu_status, mu_address_check_free, const mu_address *address) {
    return MU_OK;
}

STAND_IN(mu_status, mu_address_find_port, uint16_t *out) {
    *out = (uint16_t)(30000 + sim_pick(1000));
    return MU_OK;
}

/* A killed process keeps its descriptors here, and would keep its locks. */
STAND_IN(int, flock, int fd, int operation) {
    return 0;
}

static void await_disk(void) {
    if (sim_current_thread())
        sim_sleep(sim_span(0, sim_one_in(SLOW_DISK_ODDS) ? MU_SECOND : 5 * MU_MILLISECOND));
}

STAND_IN(int, fsync, int fd) {
    await_disk();
    return 0;
}

/* SQLite's, during which no other thread may run. */
int fdatasync(int fd) {
    return 0;
}

STAND_IN(mu_status, mu_database_write, mu_database *database, const mu_change *changes,
         size_t count) {
    await_disk();
    mu_status written = REAL(mu_database_write)(database, changes, count);
    await_disk();
    return written;
}

STAND_IN(void, mu_log_write, const mu_log *log, mu_log_level level, const char *format, ...) {
    if (!sim_is_verbose())
        return;
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    sim_trace("%s", line);
}
