/* The model as llama.cpp is to see it: a GGUF in two parts, of which the first is the stripped file
 * and the second has the stand-ins that client/llama/mark.h describes. */
#ifndef MU_CLI_LLAMA_VIEW_H
#define MU_CLI_LLAMA_VIEW_H

#include "base/path.h"
#include "tensor/strip.h"

/* Zeroed, but for the descriptors of -1, is closed. Those are left open across an exec. */
typedef struct mu_view {
    mu_checkpoint *whole; /* NULL if the user's file is stripped */
    mu_stripped stripped;
    char fingerprint[sizeof((mu_manifest *)0)->fingerprint];
    int parts[2];
    mu_path path; /* of the first, once it is complete */
} mu_view;

/* From a whole or a stripped file. Reads only headers and samples. Close `out` after a failure too.
 */
MU_MUST_USE mu_status mu_view_open(const char *path, mu_view *out);
void mu_view_close(mu_view *view);

/* For the model that has that name on the cluster. A whole file is stripped into a nameless one. */
MU_MUST_USE mu_status mu_view_complete(mu_view *view, const char *model);

/* The rule, as -ot takes it, that gives the stand-ins to the plugin. The caller frees it. */
MU_MUST_USE mu_status mu_view_rule(const mu_view *view, char **out);

#endif
