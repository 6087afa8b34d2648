/* ggml's interface carries no reason for a failure, so it goes where llama.cpp logs. */
#ifndef MU_CLIENT_LLAMA_COMPLAIN_H
#define MU_CLIENT_LLAMA_COMPLAIN_H

#include <stdio.h>

#include "base/status.h"

static inline void mu_llama_complain(mu_status status) {
    fprintf(stderr, "muster: %s\n", status.message);
}

#endif
