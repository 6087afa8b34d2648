#include "coordinator/training/checkpoint_shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

#define PREFIX "step-"

mu_shelf_name mu_shelf_name_of(uint64_t step, const char *suffix) {
    mu_shelf_name name = {""};
    mu_text_append(name.text, sizeof name.text, PREFIX "%08" PRIu64 "%s", step, suffix);
    return name;
}

mu_status mu_shelf_path(const char *folder, uint64_t step, const char *suffix, mu_path *out) {
    return mu_path_format(out, "%s/%s", folder, mu_shelf_name_of(step, suffix).text);
}

void mu_steps_clear(mu_steps *steps) {
    free(steps->items);
    *steps = (mu_steps){0};
}

static mu_status add_if_ours(DIR *listing, const char *name, const char *suffix, mu_steps *steps) {
    if (!mu_text_starts_with(name, PREFIX))
        return MU_OK;
    uint64_t step = strtoull(name + strlen(PREFIX), NULL, 10);
    if (!mu_text_equal(name, mu_shelf_name_of(step, suffix).text))
        return MU_OK;
    struct stat info;
    if (fstatat(dirfd(listing), name, &info, 0) != 0)
        return MU_ERRNO(errno, "%s", name);
    if (S_ISDIR(info.st_mode)) {
        MU_TRY(MU_RESERVE(steps->items, steps->capacity, steps->count + 1));
        steps->items[steps->count++] = step;
    }
    return MU_OK;
}

static int compare_steps(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

mu_status mu_shelf_list(const char *folder, const char *suffix, mu_steps *out) {
    MU_SCOPED(DIR_drop) DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT ? MU_OK : MU_ERRNO(errno, "cannot list %s", folder);
    for (const struct dirent *entry; errno = 0, (entry = readdir(listing));)
        MU_TRY(
            mu_within(add_if_ours(listing, entry->d_name, suffix, out), "cannot list %s", folder));
    if (errno != 0)
        return MU_ERRNO(errno, "cannot list %s", folder);
    if (out->count > 0)
        qsort(out->items, out->count, sizeof *out->items, compare_steps);
    return MU_OK;
}

static mu_status move(const char *folder, uint64_t step, const char *from, const char *to) {
    mu_path source;
    mu_path target;
    MU_TRY(mu_shelf_path(folder, step, from, &source));
    MU_TRY(mu_shelf_path(folder, step, to, &target));
    if (rename(source.text, target.text) != 0)
        return MU_ERRNO(errno, "cannot rename %s to %s", source.text, mu_path_base(target.text));
    return MU_OK;
}

static bool has(const char *folder, uint64_t step, const char *suffix) {
    mu_path path;
    return !mu_failed(mu_shelf_path(folder, step, suffix, &path)) && mu_path_exists(path.text);
}

static mu_status erase(const char *folder, uint64_t step, const char *suffix) {
    mu_path path;
    MU_TRY(mu_shelf_path(folder, step, suffix, &path));
    return mu_folder_remove(path.text);
}

/* By way of a name that is never read, so that a crash leaves nothing that looks corrupt. */
static mu_status discard(const char *folder, uint64_t step, const char *suffix) {
    MU_TRY(move(folder, step, suffix, MU_SHELF_PARTIAL));
    return erase(folder, step, MU_SHELF_PARTIAL);
}

mu_status mu_shelf_restore(const char *folder) {
    MU_SCOPED(mu_steps_clear) mu_steps steps = {0};
    MU_TRY(mu_shelf_list(folder, MU_SHELF_REPLACED, &steps));
    for (size_t i = 0; i < steps.count; i++)
        if (!has(folder, steps.items[i], MU_SHELF_WHOLE))
            MU_TRY(move(folder, steps.items[i], MU_SHELF_REPLACED, MU_SHELF_WHOLE));
    return MU_OK;
}

void mu_shelf_sweep(const char *folder) {
    MU_SCOPED(mu_steps_clear) mu_steps partial = {0};
    MU_SCOPED(mu_steps_clear) mu_steps replaced = {0};
    if (mu_failed(mu_shelf_list(folder, MU_SHELF_PARTIAL, &partial)) ||
        mu_failed(mu_shelf_list(folder, MU_SHELF_REPLACED, &replaced)))
        return;
    for (size_t i = 0; i < partial.count; i++)
        erase(folder, partial.items[i], MU_SHELF_PARTIAL);
    for (size_t i = 0; i < replaced.count; i++)
        if (has(folder, replaced.items[i], MU_SHELF_WHOLE))
            discard(folder, replaced.items[i], MU_SHELF_REPLACED);
}

/* For file systems that cannot exchange two names, such as NFS. */
static mu_status replace_in_two_moves(const char *folder, uint64_t step) {
    MU_TRY(move(folder, step, MU_SHELF_WHOLE, MU_SHELF_REPLACED));
    mu_status status = move(folder, step, MU_SHELF_PARTIAL, MU_SHELF_WHOLE);
    if (mu_failed(status))
        move(folder, step, MU_SHELF_REPLACED, MU_SHELF_WHOLE);
    return status;
}

mu_status mu_shelf_publish(const char *folder, uint64_t step) {
    mu_path partial;
    mu_path whole;
    MU_TRY(mu_shelf_path(folder, step, MU_SHELF_PARTIAL, &partial));
    MU_TRY(mu_shelf_path(folder, step, MU_SHELF_WHOLE, &whole));
    if (!mu_path_is_folder(whole.text))
        MU_TRY(move(folder, step, MU_SHELF_PARTIAL, MU_SHELF_WHOLE));
    else if (renameat2(AT_FDCWD, partial.text, AT_FDCWD, whole.text, RENAME_EXCHANGE) != 0)
        MU_TRY(replace_in_two_moves(folder, step));
    return mu_folder_sync(folder);
}

mu_status mu_shelf_set_aside(const char *folder, uint64_t step, const char *suffix) {
    char numbered[24];
    MU_SET_TEXT(numbered, suffix);
    for (unsigned number = 2; has(folder, step, numbered); number++)
        snprintf(numbered, sizeof numbered, "%s-%u", suffix, number);
    MU_TRY(move(folder, step, MU_SHELF_WHOLE, numbered));
    return mu_folder_sync(folder);
}

mu_status mu_shelf_prune(const char *folder, uint64_t step, size_t keep) {
    MU_SCOPED(mu_steps_clear) mu_steps steps = {0};
    MU_TRY(mu_shelf_list(folder, MU_SHELF_WHOLE, &steps));
    size_t current = 0;
    while (current < steps.count && steps.items[current] <= step)
        current++;
    /* The newest goes last: after a crash the run is where it was, or where it went back to. */
    for (size_t i = current; i < steps.count; i++)
        MU_TRY(mu_shelf_set_aside(folder, steps.items[i], MU_SHELF_ABANDONED));
    mu_status outcome = MU_OK;
    for (size_t i = 0; i + MU_MAX(keep, 1) < current; i++) {
        /* One that will not go must not let the others pile up. */
        mu_status status = discard(folder, steps.items[i], MU_SHELF_WHOLE);
        if (mu_failed(status))
            outcome = status;
    }
    return outcome;
}
