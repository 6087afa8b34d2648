#include "worker/tasks/spout.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* All that a pipe holds, and the most of a line that is held back. */
#define READ_BYTES (64 * MU_KIB)

/* For the rest of a line: a prompt or a progress bar has none coming. */
#define PATIENCE (100 * MU_MILLISECOND)

void mu_spout_flush(mu_spout *spout) {
    mu_timer_cancel(&spout->timer);
    if (spout->held.size > 0)
        spout->emit(spout, mu_buffer_data(&spout->held), spout->held.size);
    mu_buffer_clear(&spout->held);
}

static void on_waited(mu_timer *timer) {
    mu_spout_flush(MU_OWNER(timer, mu_spout, timer));
}

/* What cannot be held goes out as it is. */
static void hold(mu_spout *spout, uint8_t *bytes, size_t size) {
    if (mu_failed(mu_buffer_append(&spout->held, bytes, size))) {
        mu_spout_flush(spout);
        spout->emit(spout, bytes, size);
    }
}

bool mu_spout_read(mu_spout *spout) {
    uint8_t bytes[READ_BYTES];
    ssize_t size = spout->dry ? 0 : read(spout->watch.fd, bytes, sizeof bytes);
    spout->dry = size == 0 || (size < 0 && errno != EAGAIN);
    if (size <= 0)
        return false;
    const uint8_t *last = memrchr(bytes, '\n', (size_t)size);
    size_t whole = last ? (size_t)(last - bytes) + 1 : 0;
    hold(spout, bytes, whole);
    if (whole > 0 || spout->held.size >= READ_BYTES)
        mu_spout_flush(spout);
    hold(spout, bytes + whole, (size_t)size - whole);
    if (spout->held.size > 0 && !mu_timer_is_set(&spout->timer)) {
        spout->timer.fire = on_waited;
        mu_timer_set(spout->engine, &spout->timer, mu_now() + PATIENCE);
    }
    return true;
}
