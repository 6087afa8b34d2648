/* Prometheus's text format, written from the fields of control messages. */
#ifndef MU_DAEMON_METRICS_H
#define MU_DAEMON_METRICS_H

#include <stdio.h>

#include "rpc/server.h"

#define MU_METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* A counter if its name ends in "_total", and otherwise a gauge. A field is named by a path such as
 * "usage.speed". One in a message that is not set gives no sample. An enum gives one for each of
 * its values, labelled `state`. */
typedef struct mu_metric {
    const char *name;
    const char *field;
    const char *help;
    double unit;     /* what one of the field is worth; 0 means 1 */
    const char *per; /* a field to divide by; may be NULL */
} mu_metric;

/* The messages that the metrics are of. */
typedef struct mu_metric_subjects {
    const char *prefix; /* of the names */
    const void *items;  /* an array of pointers */
    size_t count;
    const char *label, *label_field; /* what tells them apart; NULL if there is only one */
} mu_metric_subjects;

/* INTERNAL if a field does not exist. */
MU_MUST_USE mu_status mu_metrics_write(FILE *out, const mu_metric_subjects *subjects,
                                       const mu_metric *metrics, size_t count);

/* The same, of what mu_pb_worker_info messages say. */
MU_MUST_USE mu_status mu_metrics_write_workers(FILE *out, const mu_metric_subjects *workers);

void mu_metrics_write_count(FILE *out, const char *name, const char *help, size_t count);

/* The release, and the calls of `server`, which may be NULL. */
void mu_metrics_write_daemon(FILE *out, const char *role, const mu_server *server);

#endif
