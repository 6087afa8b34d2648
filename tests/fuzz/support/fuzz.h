/* What every fuzzer includes. It runs in an empty folder of its own, which goes when it exits. */
#ifndef MU_FUZZ_FUZZ_H
#define MU_FUZZ_FUZZ_H

#include "base/blob.h"
#include "base/buffer.h"
#include "base/memory.h"
#include "base/reader.h"
#include "base/text.h"

/* Each fuzzer defines these two. The first runs before any other thread has started, and sows the
 * seeds. The second returns the product's refusal of an input, or success. */
void fuzz_begin(void);
mu_status fuzz_one(mu_reader input);

void empty_working_folder(void);

/* Each aborts, and libFuzzer then saves the input. */
#define CHECK(condition) ((condition) ? (void)0 : report_fault(#condition, __FILE__, __LINE__))
#define MUST(status) require_success((status), __FILE__, __LINE__)

_Noreturn void report_fault(const char *what, const char *file, int line);

static inline void require_success(mu_status status, const char *file, int line) {
    if (mu_failed(status))
        report_fault(status.message, file, line);
}

/* Bad input is never an internal error, and is refused in printable words. */
void check_outcome(mu_status status);

/* Both leave `seed` empty. The first checks that the product accepts it, since a seed that has gone
 * stale would leave the fuzzer at the door. */
void sow(mu_buffer *seed);
void sow_unchecked(mu_buffer *seed);
void sow_text(const char *text);

#endif
