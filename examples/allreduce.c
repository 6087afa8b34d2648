/* One rank of a job: adds its numbers to the other ranks', and prints the sums.
 *
 *     muster dev -- sh -c 'muster job create sum --world-size 2 >&2
 *                          example-allreduce sum 0 & example-allreduce sum 1; wait'
 */
#include <stdio.h>
#include <stdlib.h>

#include <muster/collective.h>

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: %s JOB RANK\n", argv[0]);
        return 2;
    }
    uint32_t rank = (uint32_t)strtoul(argv[2], NULL, 10);
    double values[] = {1, rank, 0.5 * rank};
    mu_cluster *cluster = NULL;
    mu_communicator *communicator = NULL;
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = mu_communicator_open(cluster, argv[1], rank, &communicator);
    if (status.code == MU_SUCCESS)
        status = mu_allreduce(communicator, values, values, 3, MU_F64, MU_OP_SUM);
    if (status.code == MU_SUCCESS)
        printf("%g %g %g\n", values[0], values[1], values[2]);
    else
        fprintf(stderr, "%s\n", status.message);
    mu_communicator_close(communicator);
    mu_cluster_close(cluster);
    return status.code != MU_SUCCESS;
}
