#include "worker/tasks/member/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>

#include <muster/function.h>

#include "base/reader.h"
#include "worker/tasks/lifeline.h"
#include "worker/tasks/member/channel.h"

typedef struct library {
    const char *path;
    void *handle; /* NULL until it is loaded */
} library;

/* A zero byte follows `body`. The argument is moved to its start, where it suits any type. */
static mu_status invoke(library *self, uint8_t *body, size_t size, mu_invocation *call) {
    mu_reader reader = mu_reader_of(body, size);
    const void *text = NULL;
    MU_TRY(mu_reader_array(&reader, strlen((const char *)body) + 1, 1, &text));
    const char *name = text;
    if (!self->handle && !(self->handle = dlopen(self->path, RTLD_NOW | RTLD_LOCAL)))
        return MU_ERROR(MU_NOT_FOUND, "cannot load %s", dlerror());
    if (!*name)
        return MU_OK;
    mu_function *function = (mu_function *)dlsym(self->handle, name);
    if (!function)
        return MU_ERROR(MU_NOT_FOUND, "%s has no function '%.100s'", self->path, name);
    call->argument = memmove(body, reader.at, reader.left + 1);
    call->argument_size = reader.left;
    return function(call);
}

static mu_status answer(library *self, uint8_t *body, size_t size) {
    mu_invocation call = {.size = sizeof call};
    mu_status outcome = invoke(self, body, size, &call);
    MU_SCOPED(mu_free_drop) void *result = call.result;
    fflush(stdout);
    if (!mu_failed(outcome))
        return mu_frame_send(MU_CHANNEL_FD, MU_PB_FRAME_KIND_RESULT, result,
                             result ? call.result_size : 0);
    /* A failure's frame is a status, as that lies in memory. */
    return mu_frame_send(MU_CHANNEL_FD, MU_PB_FRAME_KIND_FAILURE, &outcome,
                         offsetof(mu_status, message) +
                             strnlen(outcome.message, sizeof outcome.message));
}

mu_status mu_functions_serve(const char *path) {
    library self = {.path = path};
    fcntl(MU_CHANNEL_FD, F_SETFD, FD_CLOEXEC);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (;;) {
        mu_frame_header header;
        MU_SCOPED(mu_free_drop) uint8_t *body = NULL;
        MU_TRY(mu_frame_receive_header(MU_CHANNEL_FD, &header));
        if (header.kind != MU_PB_FRAME_KIND_CALL)
            return MU_OK;
        MU_TRY(mu_frame_receive_body(MU_CHANNEL_FD, header, &body));
        MU_TRY(answer(&self, body, header.size));
    }
}
