/* An admin's functions of libmuster: test-c-admin plan PATH | drain WORKER | remove WORKER. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <muster/client.h>

static void print_share(void *context, const mu_share_report *share) {
    (void)context;
    printf("%s %" PRIu32 "\n", share->worker_id, share->experts);
}

static mu_status obey(mu_cluster *cluster, const char *command, const char *object) {
    mu_model_options options = {.size = sizeof options, .replicas = 2};
    if (strcmp(command, "plan") == 0)
        return mu_model_plan(cluster, object, &options, print_share, NULL);
    return strcmp(command, "drain") == 0 ? mu_worker_drain(cluster, object)
                                         : mu_worker_remove(cluster, object);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    mu_cluster *cluster = NULL;
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = obey(cluster, argv[1], argv[2]);
    fputs(status.message, stderr);
    mu_cluster_close(cluster);
    return status.code != MU_SUCCESS;
}
