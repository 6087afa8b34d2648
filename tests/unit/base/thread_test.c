#include <signal.h>

#include "base/thread.h"
#include "support/testing.h"

static void *read_mask(void *blocked) {
    pthread_sigmask(SIG_SETMASK, NULL, blocked);
    return NULL;
}

/* A fault that is blocked ends the process without its handler, and so without a report. */
TEST(a_thread_takes_no_signal_but_its_own_faults) {
    sigset_t blocked;
    pthread_t thread;
    assert_ok(mu_thread_start("test", read_mask, &blocked, &thread));
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGPIPE));
    assert_false(sigismember(&blocked, SIGSEGV) || sigismember(&blocked, SIGBUS));
    assert_false(sigismember(&blocked, SIGFPE) || sigismember(&blocked, SIGILL));

    read_mask(&blocked);
    assert_false(sigismember(&blocked, SIGINT));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_takes_no_signal_but_its_own_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
