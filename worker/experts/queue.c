#include "worker/experts/queue.h"

#include "kernels/sizes.h"

/* A short job that has waited this long goes next, whatever its layer. */
#define OVERDUE (100 * MU_MILLISECOND)
#define LONGEST_LINGER (2 * MU_MILLISECOND)

/* Of the latest convoy, in the promptness. */
#define WEIGHT 0.1

enum {
    SHORT_PAIRS = 128,
    SHORT_ROWS = 128,
    TURN_PAIRS = 512,
};

void mu_queue_init(mu_queue *queue) {
    *queue = (mu_queue){0};
    mu_list_init(&queue->short_jobs);
    mu_list_init(&queue->long_jobs);
}

bool mu_exec_job_is_long(const mu_exec_job *job) {
    return job->sizes.pairs > SHORT_PAIRS || job->sizes.rows > SHORT_ROWS;
}

void mu_queue_add(mu_queue *queue, mu_exec_job *job) {
    mu_convoy *convoy = &queue->convoy;
    bool is_long = mu_exec_job_is_long(job);
    convoy->back += !is_long && job->query->layer == convoy->next_layer &&
                    job->arrived < convoy->left + convoy->patience;
    mu_list_append(is_long ? &queue->long_jobs : &queue->short_jobs, &job->link);
}

/* Cuts only where the kernels would read an expert's weights anew anyway. */
static size_t end_of_slice(const mu_exec_job *job, uint64_t work) {
    size_t experts = 0;
    size_t rows = 0;
    for (size_t place = job->done; place < job->sizes.pairs; place++, rows++) {
        if (place > job->done && rows < MU_GROUP_ROWS && !mu_exec_job_starts_expert(job, place))
            continue;
        if (experts > 0 && mu_exec_work(job->expert_bytes, experts, place - job->done) >= work)
            return place;
        experts++;
        rows = 0;
    }
    return job->sizes.pairs;
}

static bool go_together(const mu_exec_job *a, const mu_exec_job *b) {
    return a->model == b->model && a->query->layer == b->query->layer &&
           a->query->rows.dtype == b->query->rows.dtype &&
           a->query->weighted == b->query->weighted && a->query->per_pair == b->query->per_pair;
}

static const mu_exec_job *choose_leader(const mu_queue *queue, mu_time now) {
    const mu_exec_job *leader = MU_OWNER(queue->short_jobs.next, mu_exec_job, link);
    if (now - leader->arrived >= OVERDUE)
        return leader;
    MU_LIST_EACH (at, &queue->short_jobs)
        if (MU_OWNER(at, mu_exec_job, link)->query->layer < leader->query->layer)
            leader = MU_OWNER(at, mu_exec_job, link);
    return leader;
}

static void gather(const mu_queue *queue, const mu_exec_job *leader, mu_turn *out) {
    size_t pairs = 0;
    MU_LIST_EACH (at, &queue->short_jobs) {
        mu_exec_job *job = MU_OWNER(at, mu_exec_job, link);
        if (!go_together(job, leader))
            continue;
        if (out->count == MU_TURN_JOBS || (pairs += job->sizes.pairs) > TURN_PAIRS)
            return;
        out->jobs[out->count++] = job;
    }
}

/* Those that were answered together come back one by one, and the first wait a moment for the rest.
 * Those at a later layer wait too, if callers are prompt, or two convoys would take turns for ever.
 */
static mu_time linger_until(const mu_queue *queue, const mu_turn *turn, mu_time now) {
    const mu_convoy *convoy = &queue->convoy;
    const mu_exec_job *first = turn->jobs[0];
    if (first->query->layer == convoy->next_layer && turn->count < convoy->count)
        return first->arrived + convoy->patience;
    bool ahead = first->query->layer >= convoy->next_layer && now - first->arrived < OVERDUE;
    return ahead && convoy->back < convoy->count && queue->promptness > 0.5
               ? convoy->left + convoy->patience
               : 0;
}

mu_time mu_queue_next(mu_queue *queue, mu_time now, uint64_t slice_work, mu_turn *out) {
    *out = (mu_turn){0};
    bool any_short = !mu_list_is_empty(&queue->short_jobs);
    if (!mu_list_is_empty(&queue->long_jobs) && (!any_short || queue->credit <= 0)) {
        out->jobs[out->count++] = MU_OWNER(mu_list_pop(&queue->long_jobs), mu_exec_job, link);
        out->end = end_of_slice(out->jobs[0], slice_work);
        return now;
    }
    if (!any_short)
        return MU_NEVER;
    gather(queue, choose_leader(queue, now), out);
    mu_time start = linger_until(queue, out, now);
    if (start > now) {
        out->count = 0;
        return start;
    }
    for (size_t i = 0; i < out->count; i++)
        mu_list_remove(&out->jobs[i]->link);
    out->end = out->jobs[0]->sizes.pairs;
    return now;
}

void mu_queue_note(mu_queue *queue, const mu_turn *turn, mu_time now) {
    if (mu_exec_job_is_long(turn->jobs[0])) {
        queue->credit = MU_MAX(turn->took, 1);
        return;
    }
    queue->credit = MU_MAX(queue->credit - turn->took, 0);
    queue->promptness += WEIGHT * ((queue->convoy.back >= queue->convoy.count) - queue->promptness);
    queue->convoy = (mu_convoy){.count = turn->count,
                                .next_layer = turn->jobs[0]->query->layer + 1,
                                .left = now,
                                .patience = MU_MIN(turn->took / 2, LONGEST_LINGER)};
}
