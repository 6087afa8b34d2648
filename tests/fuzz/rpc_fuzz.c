/* The handlers of a real coordinator and a real worker, over TLS. An input is a script of calls. */
#include "daemons/fence.h"
#include "daemons/plots.h"
#include "daemons/script.h"
#include "support/mutator.h"

static bool sowing;

mu_status fuzz_one(mu_reader input) {
    return run_script(input, sowing);
}

void fuzz_begin(void) {
    raise_fence();
    declare_script();

    size_t count = 0;
    const method_type *methods = list_methods(&count);
    for (size_t i = 0; i < count; i++) {
        mu_buffer seed = {0};
        add_example(&seed, &methods[i].request);
        sow_unchecked(&seed);
    }
    sowing = true;
    sow_plots();
    sowing = false;
}
