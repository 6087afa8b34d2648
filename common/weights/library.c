#include "weights/library.h"

#include <inttypes.h>

#include "base/lock.h"
#include "base/text.h"
#include "tensor/catalog.h"
#include "tensor/fingerprint.h"

enum {
    READERS = 4,
    VOLUMES = 4,
};

/* Before a checkpoint that was not found is looked for again. */
#define SEARCH_INTERVAL (2 * MU_SECOND)

/* The result of looking for a fingerprint. */
typedef struct volume {
    char fingerprint[sizeof((mu_manifest){0}.fingerprint)];
    mu_checkpoint *checkpoint; /* NULL if it was not found */
    mu_time sought;
} volume;

struct mu_library {
    mu_engine *engine;
    mu_library_options options;
    mu_runner *readers[READERS]; /* each starts when it is first needed */
    pthread_mutex_t searching;   /* held by whoever may change the volumes */
    pthread_rwlock_t lock;       /* guards them from readers */
    volume volumes[VOLUMES];
};

typedef struct loan {
    mu_chore chore;
    mu_library *library;
    mu_request *request;
    const mu_pb_read_expert_request *wish;
    uint8_t *data;
} loan;

mu_status mu_library_create(mu_engine *bulk, const mu_library_options *options, mu_library **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_library){.engine = bulk,
                         .options = *options,
                         .searching = PTHREAD_MUTEX_INITIALIZER,
                         .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return MU_OK;
}

void mu_library_destroy(mu_library *library) {
    for (size_t i = 0; i < READERS; i++)
        mu_runner_drop(&library->readers[i]);
    for (size_t i = 0; i < VOLUMES; i++)
        mu_checkpoint_close(library->volumes[i].checkpoint);
    pthread_mutex_destroy(&library->searching);
    pthread_rwlock_destroy(&library->lock);
    free(library);
}

mu_status mu_library_submit(mu_library *library, mu_chore *chore) {
    mu_runner **idlest = library->readers;
    for (mu_runner **reader = idlest + 1; reader < library->readers + READERS; reader++)
        if (*idlest && mu_runner_backlog(*idlest) > (*reader ? mu_runner_backlog(*reader) : 0))
            idlest = reader;
    if (!*idlest)
        MU_TRY(mu_runner_create(library->engine, "muster-library", idlest));
    mu_runner_submit(*idlest, chore);
    return MU_OK;
}

/* The fingerprint's, or else the one to replace. */
static volume *find_volume(mu_library *library, const char *fingerprint) {
    volume *oldest = library->volumes;
    for (volume *each = oldest; each < library->volumes + VOLUMES; each++) {
        if (mu_text_equal(each->fingerprint, fingerprint))
            return each;
        oldest = each->sought < oldest->sought ? each : oldest;
    }
    return oldest;
}

static mu_status read_range(const mu_checkpoint *checkpoint, const mu_pb_read_expert_request *wish,
                            void *out) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    if (wish->layer >= manifest->layers || !manifest->sparse[wish->layer])
        return MU_ERROR(MU_INVALID_ARGUMENT, "layer %u has no experts", wish->layer);
    mu_expert_shape shape = mu_layer_shape(manifest, wish->layer);
    uint64_t offset = wish->offset;
    for (mu_part part = MU_GATE; part < mu_part_count(&shape); part++) {
        uint64_t row = mu_stored_row_bytes(&shape, part);
        if (offset < mu_part_bytes(&shape, part) && offset % row == 0 && wish->size % row == 0)
            return mu_checkpoint_read(checkpoint, wish->layer, wish->expert, part,
                                      (uint32_t)(offset / row), (uint32_t)(wish->size / row), out);
        offset -= mu_part_bytes(&shape, part); /* a start that was passed wraps, and fits no part */
    }
    return MU_ERROR(MU_OUT_OF_RANGE, "%u bytes from %" PRIu64 " are not rows of an expert",
                    wish->size, wish->offset);
}

static mu_status read_volume(mu_library *library, const mu_pb_read_expert_request *wish,
                             void *out) {
    pthread_rwlock_rdlock(&library->lock);
    const volume *found = find_volume(library, wish->fingerprint);
    mu_status status = found->checkpoint && mu_text_equal(found->fingerprint, wish->fingerprint)
                           ? read_range(found->checkpoint, wish, out)
                           : MU_ERROR(MU_NOT_FOUND, "it has no copy of the checkpoint");
    pthread_rwlock_unlock(&library->lock);
    return status;
}

/* The cause of a failure is dropped: it may name other checkpoints' fingerprints, which are what a
 * caller must know to read them. */
static void search(mu_library *library, const mu_pb_read_expert_request *wish) {
    MU_LOCKED(&library->searching);
    volume *place = find_volume(library, wish->fingerprint);
    if (mu_text_equal(place->fingerprint, wish->fingerprint) &&
        mu_now() - place->sought <= SEARCH_INTERVAL)
        return;
    volume found = {0};
    MU_SET_TEXT(found.fingerprint, wish->fingerprint);
    mu_catalog_query query = {wish->path, wish->fingerprint, .quantize = wish->quantize};
    if (mu_failed(mu_catalog_open(library->options.model_dirs, &query, &found.checkpoint)))
        found.checkpoint = NULL;
    found.sought = mu_now();
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *replaced = place->checkpoint;
    pthread_rwlock_wrlock(&library->lock);
    *place = found;
    pthread_rwlock_unlock(&library->lock);
}

static mu_status read_loan(mu_chore *chore) {
    loan *self = MU_OWNER(chore, loan, chore);
    const mu_library_options *options = &self->library->options;
    if (mu_request_is_abandoned(self->request))
        return MU_CALLER_HAS_LEFT;
    MU_TRY(MU_NEW_ARRAY(self->data, self->wish->size));
    mu_status status = read_volume(self->library, self->wish, self->data);
    if (status.code != MU_NOT_FOUND && status.code != MU_DATA_LOSS)
        return status;
    if (options->read_spare &&
        !mu_failed(options->read_spare(options->context, self->wish, self->data)))
        return MU_OK;
    search(self->library, self->wish);
    return read_volume(self->library, self->wish, self->data);
}

static void answer_loan(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) loan *self = MU_OWNER(chore, loan, chore);
    MU_SCOPED(mu_free_drop) uint8_t *data = self->data;
    if (mu_failed(outcome))
        mu_request_fail(self->request, outcome);
    else
        mu_request_reply(self->request,
                         &MU_PB(read_expert_reply, .data = {self->wish->size, data}));
}

mu_status mu_library_lend(void *library, mu_request *request,
                          const mu_pb_read_expert_request *wish) {
    MU_TRY(mu_fingerprint_check(wish->fingerprint));
    if (wish->size > MU_LOAN_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a read may take %s",
                        mu_format_bytes(MU_LOAN_BYTES).text);
    MU_SCOPED(mu_free_drop) loan *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (loan){{.work = read_loan, .done = answer_loan}, library, request, wish, NULL};
    MU_TRY(mu_library_submit(library, &self->chore));
    self = NULL;
    return MU_OK;
}
