#include "trust/identity.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/strings.h"
#include "base/text.h"

#define URI_SCHEME "muster://"

static const char *const role_names[] = {
    [MU_PB_ROLE_ADMIN] = "admin",
    [MU_PB_ROLE_WORKER] = "worker",
    [MU_PB_ROLE_CLIENT] = "client",
    [MU_PB_ROLE_COORDINATOR] = "coordinator",
};

static const char *const scope_names[] = {
    [MU_PB_SCOPE_KIND_MODEL] = "model",
    [MU_PB_SCOPE_KIND_JOB] = "job",
    [MU_PB_SCOPE_KIND_RUN] = "run",
};

/* The index of `name` in a table whose first row is empty, or 0. */
static size_t find_name(const char *const *table, size_t count, const char *name) {
    for (size_t i = 1; i < count; i++)
        if (mu_text_equal(table[i], name))
            return i;
    return 0;
}

bool mu_role_is_known(mu_role role) {
    return role > 0 && (size_t)role < MU_COUNT(role_names);
}

const char *mu_role_name(mu_role role) {
    return mu_role_is_known(role) ? role_names[role] : "unknown";
}

mu_status mu_role_parse(const char *name, mu_role *out) {
    *out = (mu_role)find_name(role_names, MU_COUNT(role_names), name);
    if (*out == MU_PB_ROLE_UNSPECIFIED)
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' is not a role: use admin, worker or client",
                        name);
    return MU_OK;
}

bool mu_role_serves(mu_role role) {
    return role == MU_PB_ROLE_COORDINATOR || role == MU_PB_ROLE_WORKER;
}

mu_status mu_role_check_grant(mu_role role, const mu_scope *scope) {
    if (role != MU_PB_ROLE_ADMIN && role != MU_PB_ROLE_WORKER && role != MU_PB_ROLE_CLIENT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a token's role is admin, worker or client");
    if (scope->kind && role != MU_PB_ROLE_CLIENT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "only a client's token can be confined to %s",
                        mu_scope_describe(scope).text);
    return MU_OK;
}

/* An id is one label of a DNS name. */
mu_status mu_id_check(const char *id) {
    size_t length = strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (length == 0 || length >= MU_ID_SIZE || id[length] != '\0')
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "'%.80s' is not an id: one is 1 to %d of a-z, 0-9 and -", id,
                        MU_ID_SIZE - 1);
    return MU_OK;
}

mu_status mu_name_check(const char *name) {
    if (!*name || strlen(name) >= MU_NAME_SIZE || !mu_text_is_printable(name))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "'%.200s' is not a name: use 1 to %d bytes of UTF-8 with no control "
                        "characters",
                        name, MU_NAME_SIZE - 1);
    return MU_OK;
}

mu_status mu_scope_from_message(const mu_pb_scope *message, mu_scope *out) {
    *out = (mu_scope){0};
    if (!message)
        return MU_OK;
    if (message->kind <= 0 || (size_t)message->kind >= MU_COUNT(scope_names))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a scope needs a kind: model, job or run");
    MU_TRY(mu_name_check(message->name));
    out->kind = message->kind;
    MU_SET_TEXT(out->name, message->name);
    out->has_rank = message->place_case == MU_PB_SCOPE_HAS_RANK;
    out->rank = out->has_rank ? message->rank : 0;
    if (out->has_rank && out->kind == MU_PB_SCOPE_KIND_MODEL)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a rank belongs to a job or a run, not to a model");
    return MU_OK;
}

mu_pb_scope *mu_scope_to_message(const mu_scope *scope, mu_pb_scope *storage) {
    if (!scope->kind)
        return NULL;
    *storage = MU_PB(scope, .kind = scope->kind, .name = (char *)scope->name, .rank = scope->rank);
    if (scope->has_rank)
        storage->place_case = MU_PB_SCOPE_HAS_RANK;
    return storage;
}

mu_identity_text mu_scope_describe(const mu_scope *scope) {
    mu_identity_text out = {""};
    if (scope->kind)
        mu_text_append(out.text, sizeof out.text, "%s '%s'", scope_names[scope->kind], scope->name);
    if (scope->has_rank)
        mu_text_append(out.text, sizeof out.text, " rank %u", scope->rank);
    return out;
}

mu_identity_text mu_identity_to_uri(const mu_identity *identity) {
    const mu_scope *scope = &identity->scope;
    mu_identity_text uri = {URI_SCHEME};
    mu_text_append(uri.text, sizeof uri.text, "%s/%s", mu_role_name(identity->role), identity->id);
    if (scope->kind)
        mu_text_append(uri.text, sizeof uri.text, "/%s/", scope_names[scope->kind]);
    for (const unsigned char *at = (const unsigned char *)scope->name; *at; at++) {
        bool plain = (*at < 0x80 && isalnum(*at)) || strchr("-._~", *at);
        mu_text_append(uri.text, sizeof uri.text, plain ? "%c" : "%%%02X", *at);
    }
    if (scope->has_rank)
        mu_text_append(uri.text, sizeof uri.text, "/rank/%u", scope->rank);
    return uri;
}

static bool percent_decode(char *text) {
    char *out = text;
    for (const char *at = text; *at; at++) {
        if (*at != '%') {
            *out++ = *at;
            continue;
        }
        if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            return false;
        if ((*out++ = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16)) == '\0')
            return false;
        at += 2;
    }
    *out = '\0';
    return true;
}

/* `parts` are KIND, NAME and perhaps "rank", R. */
static bool parse_scope(char **parts, size_t count, mu_scope *out) {
    if ((count != 2 && count != 4) || !percent_decode(parts[1]))
        return false;
    size_t kind = find_name(scope_names, MU_COUNT(scope_names), parts[0]);
    mu_pb_scope scope = MU_PB(scope, .kind = (mu_pb_scope_kind)kind, .name = parts[1]);
    if (count == 4) {
        uint64_t rank = 0;
        if (!mu_text_equal(parts[2], "rank") || mu_failed(mu_parse_count(parts[3], &rank)) ||
            rank > UINT32_MAX)
            return false;
        scope.place_case = MU_PB_SCOPE_HAS_RANK;
        scope.rank = (uint32_t)rank;
    }
    return !mu_failed(mu_scope_from_message(&scope, out));
}

static bool parse_id(const char *text, mu_identity *out) {
    return !mu_failed(mu_id_check(text)) && MU_SET_TEXT(out->id, text);
}

mu_status mu_identity_from_uri(const char *uri, mu_identity *out) {
    *out = (mu_identity){0};
    MU_SCOPED(mu_strings_clear) mu_strings parts = {0};
    if (mu_text_starts_with(uri, URI_SCHEME))
        MU_TRY(mu_strings_split(&parts, uri + strlen(URI_SCHEME), "/"));
    if (parts.count < 2 || mu_failed(mu_role_parse(parts.items[0], &out->role)) ||
        !parse_id(parts.items[1], out) ||
        (parts.count > 2 && !parse_scope(parts.items + 2, parts.count - 2, &out->scope)))
        return MU_ERROR(MU_UNAUTHENTICATED, "'%s' is not an identity such as muster://worker/w1",
                        uri);
    return MU_OK;
}

mu_identity_text mu_peer_name(const char *label) {
    mu_identity_text out = {""};
    mu_text_append(out.text, sizeof out.text, "%s." MU_PEER_DOMAIN, label);
    return out;
}

mu_identity_text mu_worker_name(const char *id) {
    mu_identity_text name = {""};
    mu_text_append(name.text, sizeof name.text, "%s." MU_WORKER_NAME, id);
    return name;
}

static mu_status confined(const mu_identity *identity) {
    return MU_ERROR(MU_PERMISSION_DENIED, "%s %s is confined to %s", mu_role_name(identity->role),
                    identity->id, mu_scope_describe(&identity->scope).text);
}

mu_status mu_identity_check_access(const mu_identity *identity, mu_access access) {
    if (access.roles & 1U << identity->role)
        return identity->scope.kind && !access.scoped ? confined(identity) : MU_OK;
    char needed[64] = "";
    for (unsigned role = 1; role < MU_COUNT(role_names); role++)
        if (access.roles & 1U << role)
            mu_text_append(needed, sizeof needed, "%s%s", *needed ? " or " : "", role_names[role]);
    return MU_ERROR(MU_PERMISSION_DENIED, "needs the role %s, but %s has the role %s", needed,
                    identity->id, mu_role_name(identity->role));
}

static mu_status check_scope(const mu_identity *identity, mu_pb_scope_kind kind, const char *name) {
    const mu_scope *scope = &identity->scope;
    if (!scope->kind || (scope->kind == kind && mu_text_equal(scope->name, name)))
        return MU_OK;
    return confined(identity);
}

mu_status mu_identity_check_model(const mu_identity *identity, const char *model) {
    return check_scope(identity, MU_PB_SCOPE_KIND_MODEL, model);
}

mu_status mu_identity_check_job(const mu_identity *identity, const char *job) {
    return check_scope(identity, MU_PB_SCOPE_KIND_JOB, job);
}

mu_status mu_identity_check_run(const mu_identity *identity, const char *run) {
    return check_scope(identity, MU_PB_SCOPE_KIND_RUN, run);
}

mu_status mu_identity_check_rank(const mu_identity *identity, uint32_t rank) {
    return identity->scope.has_rank && identity->scope.rank != rank ? confined(identity) : MU_OK;
}

const char *mu_identity_choose_model(const mu_identity *identity, const char *named) {
    return !*named && identity->scope.kind == MU_PB_SCOPE_KIND_MODEL ? identity->scope.name : named;
}
