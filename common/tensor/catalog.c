#include "tensor/catalog.h"

#include <string.h>

#include "base/text.h"
#include "tensor/config.h"
#include "tensor/hub.h"
#include "tensor/locate.h"
#include "tensor/roots.h"
#include "tensor/search.h"

/* How much a folder looks like the one that was meant. */
typedef enum likeness {
    UNRELATED,
    NOT_ALLOWED, /* the hinted path, which may not even exist on this machine */
    SAME_TYPE,
    SAME_NAME,
} likeness;

typedef struct hunt {
    const mu_strings *roots;
    const mu_catalog_query *query;
    mu_strings resolved_roots;
    mu_path name; /* of the hinted model */
    mu_strings tried;
    mu_strings matches;      /* a folder for each different checkpoint that matches */
    mu_strings fingerprints; /* of those */
    mu_checkpoint *found;    /* the first of them */
    mu_status cause;         /* why the likeliest folder would not do */
    likeness cause_likeness;
    bool cut_short;
} hunt;

static void hunt_drop(hunt *state) {
    mu_strings_clear(&state->resolved_roots);
    mu_strings_clear(&state->tried);
    mu_strings_clear(&state->matches);
    mu_strings_clear(&state->fingerprints);
    mu_checkpoint_close(state->found);
}

static bool allows(const char *wanted, const char *actual) {
    return !mu_text_is_set(wanted) || mu_text_equal(wanted, actual);
}

static mu_status open_matching(const mu_strings *roots, const char *folder,
                               const mu_catalog_query *query, mu_checkpoint **out) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_TRY(mu_checkpoint_open(roots, folder, query->quantize, &checkpoint));
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    if (!allows(query->model_type, manifest->model_type))
        return MU_ERROR(MU_FAILED_PRECONDITION, "%s has the model type %s, not %.64s", folder,
                        manifest->model_type, query->model_type);
    if (!allows(query->fingerprint, manifest->fingerprint))
        return MU_ERROR(MU_FAILED_PRECONDITION, "%s has other weights, with the fingerprint %s",
                        folder, manifest->fingerprint);
    *out = MU_TAKE(checkpoint);
    return MU_OK;
}

static void note_cause(hunt *state, likeness like, mu_status cause) {
    if (mu_failed(cause) && like > state->cause_likeness) {
        state->cause = cause;
        state->cause_likeness = like;
    }
}

/* Any copy that has the fingerprint will do; a bare type must be shown to be the only one. */
static bool is_over(const hunt *state) {
    return state->found && mu_text_is_set(state->query->fingerprint);
}

static mu_status try_folder(hunt *state, const char *folder) {
    if (mu_strings_contain(state->tried.items, state->tried.count, folder))
        return MU_OK;
    MU_TRY(mu_strings_add(&state->tried, folder));
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_TRY(open_matching(state->roots, folder, state->query, &checkpoint));
    const char *fingerprint = mu_checkpoint_manifest(checkpoint)->fingerprint;
    if (mu_strings_contain(state->fingerprints.items, state->fingerprints.count, fingerprint))
        return MU_OK;
    MU_TRY(mu_strings_add(&state->fingerprints, fingerprint));
    MU_TRY(mu_strings_add(&state->matches, folder));
    if (!state->found)
        state->found = MU_TAKE(checkpoint);
    return MU_OK;
}

/* Judges by config.json alone, so that other models' weights are never touched. */
static likeness judge_folder(const hunt *state, const char *folder) {
    if (mu_locate_is_gguf(folder))
        return mu_text_equal(mu_path_base(folder), state->name.text) ? SAME_NAME : UNRELATED;
    if (*state->name.text && mu_text_equal(mu_hub_model_name(folder).text, state->name.text))
        return SAME_NAME;
    mu_config config;
    /* A config that names the right family and is otherwise wrong is worth reporting. */
    if (mu_failed(mu_config_read(state->roots, folder, &config)) && !config.family)
        return UNRELATED;
    return allows(state->query->model_type, config.family->model_type) ? SAME_TYPE : UNRELATED;
}

static bool visit_folder(void *context, const char *folder) {
    hunt *state = context;
    likeness like = judge_folder(state, folder);
    /* Only its header says what a GGUF file is. */
    if (like != UNRELATED || mu_locate_is_gguf(folder))
        note_cause(state, like, try_folder(state, folder));
    return is_over(state);
}

static void try_hint(hunt *state, const char *hint) {
    mu_path folder;
    mu_status status = mu_locate(state->roots, hint, &folder);
    if (!mu_failed(status))
        note_cause(state, SAME_NAME, try_folder(state, folder.text));
    else if (status.code == MU_PERMISSION_DENIED)
        note_cause(state, *hint == '/' ? NOT_ALLOWED : SAME_NAME, status);
}

/* Tries the path, the model's name, and each tail of the path under each root. */
static mu_status try_hints(hunt *state) {
    mu_path hint;
    MU_TRY(mu_locate_trim(state->query->path, &hint));
    state->name = mu_hub_model_name(hint.text);
    if (mu_locate_is_gguf(state->query->path)) {
        MU_SET_TEXT(hint.text, state->query->path);
        MU_SET_TEXT(state->name.text, mu_path_base(hint.text));
    }
    try_hint(state, state->query->path);
    if (!is_over(state))
        try_hint(state, state->name.text);
    for (size_t i = strlen(hint.text); i > 0 && !is_over(state); i--)
        if (hint.text[i - 1] == '/')
            try_hint(state, hint.text + i);
    return MU_OK;
}

static mu_status report_absence(const hunt *state) {
    const mu_catalog_query *query = state->query;
    bool namesake =
        state->cause_likeness == SAME_NAME && state->cause.code == MU_FAILED_PRECONDITION;
    char wanted[96] = "";
    if (mu_text_is_set(query->fingerprint))
        mu_text_append(wanted, sizeof wanted, " with the fingerprint %.40s", query->fingerprint);
    else if (mu_text_is_set(query->model_type))
        mu_text_append(wanted, sizeof wanted, " of type %.64s", query->model_type);
    return MU_ERROR(namesake ? MU_FAILED_PRECONDITION : MU_NOT_FOUND,
                    "no checkpoint%s under --model-dir %.150s%s%s%s", wanted,
                    mu_format_list(state->resolved_roots.items, state->resolved_roots.count).text,
                    state->cut_short ? " (too big to search in full)" : "",
                    mu_failed(state->cause) ? "; " : "", state->cause.message);
}

static mu_status report_ambiguity(const mu_strings *matches) {
    mu_status status =
        MU_ERROR(MU_FAILED_PRECONDITION, "%zu different checkpoints match, so give the path of one",
                 matches->count);
    for (size_t i = 0; i < matches->count; i++)
        status = MU_ERROR(status.code, "%s%s %s", status.message, i ? "," : ":", matches->items[i]);
    return status;
}

static mu_status search_roots(const mu_strings *roots, const mu_catalog_query *query,
                              mu_checkpoint **out) {
    MU_SCOPED(hunt_drop) hunt state = {.roots = roots, .query = query};
    MU_TRY(mu_roots_resolve(roots, &state.resolved_roots));
    if (mu_text_is_set(query->model_type))
        MU_TRY(mu_family_find(query->model_type, &(const mu_family *){NULL}));
    if (mu_text_is_set(query->path))
        MU_TRY(try_hints(&state));
    for (size_t i = 0; i < state.resolved_roots.count && !is_over(&state); i++)
        MU_TRY(mu_search(state.resolved_roots.items[i], visit_folder, &state, &state.cut_short));
    if (!state.found)
        return report_absence(&state);
    if (state.matches.count > 1)
        return report_ambiguity(&state.matches);
    *out = MU_TAKE(state.found);
    return MU_OK;
}

mu_status mu_catalog_open(const mu_strings *roots, const mu_catalog_query *query,
                          mu_checkpoint **out) {
    if (mu_text_is_set(query->fingerprint) || !mu_text_is_set(query->path))
        return search_roots(roots, query, out);
    mu_path folder;
    MU_TRY(mu_locate(roots, query->path, &folder));
    return open_matching(roots, folder.text, query, out);
}
