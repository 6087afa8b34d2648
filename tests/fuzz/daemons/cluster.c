#include "daemons/cluster.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "coordinator/coordinator.h"
#include "services.h"
#include "support/files.h"
#include "support/input.h"
#include "support/tiny_gguf.h"
#include "worker/worker.h"

/* Far below libFuzzer's limit, so that a request which passes that has got around these. */
#define MEMORY (64 * MU_MIB)

/* In the working folder, for the daemons' state, models and logs. */
#define OWN "daemons"

static struct cluster {
    mu_coordinator *coordinator;
    mu_worker *worker;
    pthread_t worker_thread;
    char *invitation;
    mu_log_sink log;
    mu_address_text worker_address;
    mu_engine *engine;
    mu_credentials callers[CALLERS];
    mu_channel *channels[PLACES][CALLERS];
} cluster;

mu_coordinator *cluster_coordinator(void) {
    return cluster.coordinator;
}

mu_engine *cluster_engine(void) {
    return cluster.engine;
}

const mu_credentials *credentials_of(caller who) {
    return &cluster.callers[who];
}

mu_channel *channel_to(place where, caller who, const char *address) {
    mu_channel **channel = &cluster.channels[where][who];
    if (where == AT_COORDINATOR)
        address = mu_coordinator_address(cluster.coordinator);
    if (where == AT_WORKER)
        address = cluster.worker_address.text;
    const char *worker_id = where == AT_WORKER ? cluster.callers[WORKER].identity.id : NULL;
    if (!*channel)
        check_outcome(
            mu_channel_open(cluster.engine, &cluster.callers[who], worker_id, address, channel));
    return *channel;
}

static void close_channels(place first) {
    for (place where = first; where < PLACES; where++)
        for (caller who = ADMIN; who < CALLERS; who++)
            mu_channel_drop(&cluster.channels[where][who]);
}

void close_passing_channels(void) {
    close_channels(AT_XGBOOST);
}

void remove_stray_folders(void) {
    MU_SCOPED(DIR_drop) DIR *listing = opendir(".");
    CHECK(listing);
    static char *const kept[] = {".", "..", OWN};
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!mu_strings_contain(kept, MU_COUNT(kept), entry->d_name))
            check_outcome(mu_folder_remove(entry->d_name));
}

static bool is_awake(int tasks, const char *id) {
    char path[NAME_MAX + sizeof "/stat"] = "";
    char stat[64] = "";
    mu_text_append(path, sizeof path, "%s/stat", id);
    MU_SCOPED(mu_fd_drop) int fd = openat(tasks, path, O_RDONLY | O_CLOEXEC);
    /* "ID (NAME) STATE". One that has just ended may have woken another. */
    return fd < 0 || read(fd, stat, sizeof stat - 1) <= 0 || !strstr(stat, ") S ");
}

bool stir(void) {
    if (mu_engine_step(cluster.engine, mu_now() + MU_MILLISECOND))
        return true;
    MU_SCOPED(DIR_drop) DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    for (const struct dirent *task; (task = readdir(tasks));)
        if (*task->d_name != '.' && strtol(task->d_name, NULL, 10) != gettid() &&
            is_awake(dirfd(tasks), task->d_name))
            return true;
    return mu_engine_step(cluster.engine, 0);
}

void settle(void) {
    for (mu_time deadline = mu_now() + MU_SECOND; stir() && mu_now() < deadline;)
        continue;
}

static void write_model(const char *folder, const char *name, mu_format format) {
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    mu_path path;
    size_t data_bytes = add_gguf_header(&file, (tiny_gguf){"llama", format, .fused = false});
    add_repeated(&file, mu_reader_of("0123", 4), data_bytes);
    MUST(mu_folder_create(folder));
    MUST(mu_path_format(&path, "%s/%s", folder, name));
    write_file(path.text, contents_of(&file));
}

static void start_coordinator(void) {
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = OWN "/coordinator";
    config.model_dirs = (const char *[]){OWN "/models"};
    config.model_dir_count = 1;
    config.heartbeat_timeout = MU_LONGEST_HEARTBEAT_TIMEOUT;
    config.collective_memory = MEMORY;
    config.log_level = MU_LOG_DEBUG;
    config.log_file = OWN "/coordinator.log";
    write_model(OWN "/models", "a.gguf", MU_FORMAT_BF16);
    MUST(mu_coordinator_create(&config, &cluster.coordinator));
    MUST(mu_coordinator_invite_worker(cluster.coordinator, &cluster.invitation));
    MUST(mu_coordinator_start(cluster.coordinator));
}

/* It ends early if a request has it shut out. */
static void *serve(void *worker) {
    check_outcome(mu_worker_run(worker));
    return NULL;
}

static void start_worker(void) {
    static char *model_dirs[] = {OWN "/worker/models"};
    static char *resources[] = {"CPU=4", "GPU=2"};
    write_model(model_dirs[0], "b.gguf", MU_FORMAT_F16);
    cluster.log = MU_LOG_SINK;
    MUST(mu_log_sink_open(&cluster.log, OWN "/worker.log"));
    mu_worker_options options = {
        .state_dir = OWN "/worker",
        .join = cluster.invitation,
        .listen = "127.0.0.1:0",
        .model_dirs = {model_dirs, MU_COUNT(model_dirs), 0},
        .memory = MEMORY,
        .collective_memory = MEMORY,
        .threads = 1,
        .speed = MU_GIB,
        .cache_size = MEMORY,
        .run = {.allowed = true, .resources = {resources, MU_COUNT(resources), 0}},
        .log = {&cluster.log, "worker"},
    };
    unsetenv("CUDA_VISIBLE_DEVICES");
    MUST(mu_worker_create(&options, &cluster.worker));
    MUST(mu_thread_start("worker", serve, cluster.worker, &cluster.worker_thread));
}

static bool find_worker(void) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MUST(mu_rpc_coordinator_status_wait(channel_to(AT_COORDINATOR, ADMIN, NULL),
                                        &MU_PB(status_request), mu_now() + PATIENCE, &status));
    if (status->n_workers == 0)
        return false;
    MU_SET_TEXT(cluster.worker_address.text, status->workers[0]->address);
    return status->workers[0]->state == MU_PB_WORKER_STATE_ACTIVE;
}

static void make_client(caller who, mu_pb_scope_kind kind) {
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    mu_pb_scope scope = MU_PB(scope, .kind = kind, .name = "a");
    MUST(mu_issuer_make_token(
        &cluster.coordinator->issuer,
        &MU_PB(create_token_request, .role = MU_PB_ROLE_CLIENT, .scope = kind ? &scope : NULL),
        &made));
    MUST(mu_credentials_from_token(made->token, &cluster.callers[who]));
}

void start_cluster(void) {
    empty_working_folder();
    start_coordinator();
    start_worker();
    MUST(mu_engine_create(&cluster.engine));
    MUST(mu_credentials_load(mu_coordinator_admin(cluster.coordinator), &cluster.callers[ADMIN]));
    MUST(mu_credentials_copy(&cluster.coordinator->issuer.credentials,
                             &cluster.callers[COORDINATOR]));
    make_client(CLIENT, MU_PB_SCOPE_KIND_UNSPECIFIED);
    make_client(MODEL_CLIENT, MU_PB_SCOPE_KIND_MODEL);
    make_client(JOB_CLIENT, MU_PB_SCOPE_KIND_JOB);
    make_client(RUN_CLIENT, MU_PB_SCOPE_KIND_RUN);
    for (mu_time deadline = mu_now() + PATIENCE; !find_worker(); settle())
        CHECK(mu_now() < deadline);
    MUST(mu_credentials_load(OWN "/worker", &cluster.callers[WORKER]));
}

void stop_cluster(void) {
    close_channels(AT_COORDINATOR);
    mu_engine_destroy(cluster.engine);
    mu_worker_stop(cluster.worker, true);
    pthread_join(cluster.worker_thread, NULL);
    mu_worker_destroy(cluster.worker);
    mu_coordinator_destroy(cluster.coordinator);
    for (caller who = ADMIN; who < CALLERS; who++)
        mu_credentials_clear(&cluster.callers[who]);
    mu_log_sink_close(&cluster.log);
    free(cluster.invitation);
    cluster = (struct cluster){0};
}
