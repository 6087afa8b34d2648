/* A whole state folder: its keys, its first admin, a token and a run. */
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "storage/story.h"
#include "support/testing.h"

#include <muster/training.h>

#define RUN "run"
#define WEIGHT 7.0F

enum version {
    FOUNDED = 1, /* with a token */
    CREATED,
    PAUSED,
    FINISHED,
};

static mu_coordinator *writer;
static char *token; /* the one that was acknowledged; may be NULL */

static mu_status start_in(const char *root, mu_coordinator **out) {
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/state", root));
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = folder.text;
    config.log_file = "/dev/null";
    MU_TRY(mu_coordinator_create(&config, out));
    return mu_coordinator_start(*out);
}

static mu_status found(const char *root) {
    free(MU_TAKE(token));
    if (!writer)
        MU_TRY(start_in(root, &writer));
    return mu_coordinator_create_token(writer, RUN, NULL, &token);
}

static mu_status create_run(mu_run **out) {
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_SGD);
    settings.name = RUN;
    return mu_run_create(writer, &settings, &(mu_tensor){"w", MU_F32, .data = &(float){WEIGHT}}, 1,
                         out);
}

MU_DEFINE_DROP(mu_run, mu_run_close);

static mu_status write_version(const char *root, unsigned version) {
    MU_SCOPED(mu_run_drop) mu_run *run = NULL;
    if (version == FOUNDED)
        return found(root);
    if (version == CREATED)
        return create_run(&run);
    MU_TRY(mu_run_open(writer, RUN, &run));
    return version == PAUSED ? mu_run_pause(run) : mu_run_finish(run);
}

static void close_writer(void) {
    mu_coordinator_drop(&writer);
}

/* It needs the CA, the key that signs tokens, and the store. */
static bool honours_token(const mu_coordinator *coordinator) {
    MU_SCOPED(mu_credentials_clear) mu_credentials holder = {0};
    mu_identity identity;
    return !mu_failed(mu_credentials_from_token(token, &holder)) &&
           mu_credentials_share_cluster(&holder, &coordinator->issuer.credentials) &&
           !mu_failed(
               mu_gate_admit_token(coordinator->members.gate, token, mu_unix_now(), &identity)) &&
           mu_store_get(coordinator->members.store, MU_TABLE_TOKENS, identity.id);
}

static mu_status read_run(mu_run *run, unsigned *version) {
    float weight = 0;
    mu_run_progress progress = {.size = sizeof progress};
    MU_TRY(mu_run_get_progress(run, &progress));
    MU_TRY(mu_run_read_weights(run, &(mu_tensor){"w", MU_F32, .data = &weight}, 1, NULL));
    if (weight != WEIGHT || *progress.problem)
        return MU_ERROR(MU_DATA_LOSS, "the run is damaged: %s", progress.problem);
    *version = progress.state == MU_RUN_FINISHED ? FINISHED
               : progress.state == MU_RUN_PAUSED ? PAUSED
                                                 : CREATED;
    return MU_OK;
}

static mu_status read_version(const char *root, unsigned *version) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = NULL;
    MU_SCOPED(mu_credentials_clear) mu_credentials admin = {0};
    MU_TRY(start_in(root, &coordinator));
    MU_TRY(mu_credentials_load(mu_coordinator_admin(coordinator), &admin));
    if (!mu_credentials_share_cluster(&admin, &coordinator->issuer.credentials))
        return MU_ERROR(MU_DATA_LOSS, "the admin is another cluster's");
    if (!honours_token(coordinator))
        return MU_OK;
    *version = FOUNDED;
    MU_SCOPED(mu_run_drop) mu_run *run = NULL;
    return mu_failed(mu_run_open(coordinator, RUN, &run)) ? MU_OK : read_run(run, version);
}

static const story a_cluster = {FINISHED, write_version, close_writer, .read = read_version};
TEST_STORY(a_cluster);

int main(void) {
    const struct CMUnitTest tests[] = {STORY_TESTS(a_cluster)};
    /* Or gRPC would start and stop with each coordinator. */
    MU_SCOPED(mu_engine_drop) mu_engine *engine = NULL;
    if (mu_failed(mu_engine_create(&engine)))
        return EXIT_FAILURE;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
