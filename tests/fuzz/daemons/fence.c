#include "daemons/fence.h"

#include <ctype.h>
#include <errno.h>
#include <spawn.h>
#include <string.h>

#include "base/address.h"
#include "support/input.h"
#include "support/network.h"

#define LOOPBACK "127.0.0.1"

/* The names by which the linker's --wrap redirects calls. */
mu_status parse_address(const char *text, uint16_t default_port,
                        mu_address *out) __asm__("__real_mu_address_parse");
mu_status parse_as_loopback(const char *text, uint16_t default_port,
                            mu_address *out) __asm__("__wrap_mu_address_parse");
__typeof__(posix_spawn) refuse_to_spawn __asm__("__wrap_posix_spawn");

mu_status parse_as_loopback(const char *text, uint16_t default_port, mu_address *out) {
    MU_TRY(parse_address(text, default_port, out));
    MU_SET_TEXT(out->host, LOOPBACK);
    return MU_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it has posix_spawn's type */
int refuse_to_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                    const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    (void)pid, (void)path, (void)actions, (void)attributes, (void)argv, (void)envp;
    return EPERM;
}

void raise_fence(void) {
    leave_network();
    mu_address address;
    MUST(mu_address_parse("name.invalid", 1, &address));
    CHECK(mu_text_equal(address.host, LOOPBACK));
    char *nothing[] = {"", NULL};
    CHECK(posix_spawn(&(pid_t){0}, nothing[0], NULL, NULL, nothing, nothing + 1) == EPERM);
}

void add_confined(mu_buffer *out, mu_reader text) {
    for (size_t i = 0; i < text.left; i++) {
        uint8_t before = i > 0 ? text.at[i - 1] : 0;
        bool leads_out = text.at[i] == '/' ? !isalnum(before) : text.at[i] == '.' && before == '.';
        add_bytes(out, leads_out ? (const uint8_t *)"_" : &text.at[i], 1);
    }
}

bool is_confined(mu_reader text) {
    return text.left == 0 || (text.at[0] != '/' && !memmem(text.at, text.left, "..", 2));
}
