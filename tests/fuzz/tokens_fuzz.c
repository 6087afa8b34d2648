/* Tokens, tickets and the identities in certificates. The fuzzer holds the cluster's keys, and so
 * also tries claims that are truly signed. */
#include <string.h>

#include "base/clock.h"
#include "support/input.h"
#include "support/wire.h"
#include "trust/authority.h"
#include "trust/base64.h"
#include "trust/credentials.h"
#include "trust/gate.h"
#include "trust/key.h"
#include "trust/ticket.h"

/* The numbers in muster.v1.Token. */
enum {
    CLAIMS = 1,
    SIGNATURE = 2
};

static mu_authority *authority;
static mu_token_signer *signer;
static mu_gate *gate;
static char *public_key;

/* What a server and a client do with any identity that they have taken. */
static void check_identity(const mu_identity *identity) {
    mu_identity again;
    MUST(mu_identity_from_uri(mu_identity_to_uri(identity).text, &again));
    CHECK(again.role == identity->role && mu_text_equal(again.id, identity->id));
    CHECK(mu_text_equal(mu_scope_describe(&again.scope).text,
                        mu_scope_describe(&identity->scope).text));
    mu_access admins = {.roles = 1U << MU_PB_ROLE_ADMIN, .scoped = true};
    CHECK(mu_failed(mu_identity_check_access(identity, admins)) ==
          (identity->role != MU_PB_ROLE_ADMIN));
    CHECK(mu_text_is_printable(mu_format_date(identity->expires).text));
}

/* `digits` follow the prefix. Succeeds if a server admits it, or else if its holder can read it. */
static mu_status present(const char *digits) {
    MU_SCOPED(mu_free_drop) char *token = NULL;
    MUST(mu_text_format(&token, MU_TOKEN_PREFIX "%s", digits));
    mu_identity caller;
    mu_status admitted = mu_gate_admit_token(gate, token, 0, &caller);
    check_outcome(admitted);
    if (!mu_failed(admitted))
        check_identity(&caller);

    MU_SCOPED(mu_credentials_clear) mu_credentials held = {0};
    mu_status read = mu_credentials_from_token(token, &held);
    check_outcome(read);
    if (mu_failed(read))
        return admitted;
    check_identity(&held.identity);
    /* They are printed, and saved one to a line. */
    for (size_t i = 0; i < held.addresses.count; i++)
        CHECK(mu_text_is_printable(held.addresses.items[i]));
    return MU_OK;
}

static mu_status take_token_text(mu_reader input) {
    MU_SCOPED(mu_free_drop) char *digits = take_text(&input);
    return present(digits);
}

static mu_status take_token(mu_reader input) {
    MU_SCOPED(mu_free_drop) char *digits = NULL;
    MUST(mu_base64_encode(input.at, input.left, &digits));
    digits[strcspn(digits, "=")] = '\0';
    for (char *at = digits; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    return present(digits);
}

static mu_status take_claims(mu_reader input) {
    uint8_t signature[MU_SIGNATURE_BYTES];
    MU_SCOPED(mu_buffer_clear) mu_buffer token = {0};
    MUST(mu_token_signer_sign(signer, input.at, input.left, signature));
    add_bytes_field(&token, CLAIMS, input);
    add_bytes_field(&token, SIGNATURE, mu_reader_of(signature, sizeof signature));
    return take_token(contents_of(&token));
}

/* It lacks the signature. */
static mu_status take_ticket(mu_reader input) {
    MU_SCOPED(mu_blob_drop) mu_blob *ticket = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_ticket_claims *claims = NULL;
    MUST(mu_blob_create(input.left + MU_SIGNATURE_BYTES, &ticket));
    memcpy(ticket->data, input.at, input.left);
    MUST(mu_token_signer_sign(signer, input.at, input.left, ticket->data + input.left));
    MU_TRY(mu_ticket_read(ticket, &claims));
    MUST(mu_ticket_verify(mu_token_signer_key(signer), ticket));
    ticket->data[input.left - 1] ^= 1;
    CHECK(mu_failed(mu_ticket_verify(mu_token_signer_key(signer), ticket)));
    return MU_OK;
}

static mu_status take_uri(mu_reader input) {
    MU_SCOPED(mu_free_drop) char *uri = take_text(&input);
    mu_identity identity;
    MU_TRY(mu_identity_from_uri(uri, &identity));
    check_identity(&identity);

    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    mu_identity caller;
    identity.expires = mu_unix_now() + 3600;
    MUST(mu_authority_issue(authority, &identity, public_key, NULL, &certificate));
    MUST(mu_gate_admit_certificate(gate, certificate, mu_unix_now(), &caller));
    CHECK(mu_text_equal(mu_identity_to_uri(&caller).text, mu_identity_to_uri(&identity).text));
    return MU_OK;
}

mu_status fuzz_one(mu_reader input) {
    static mu_status (*const parsers[])(mu_reader) = {take_token_text, take_token, take_claims,
                                                      take_ticket, take_uri};
    size_t choice = take_choice(&input, MU_COUNT(parsers));
    return parsers[choice](input);
}

static void add_message(mu_buffer *seed, const ProtobufCMessage *message) {
    uint8_t *room = NULL;
    MUST(mu_buffer_extend(seed, protobuf_c_message_get_packed_size(message), &room));
    protobuf_c_message_pack(message, room);
}

/* Its digits are undone here, as the product does that only on the way to reading them. */
static void add_decoded(mu_buffer *seed, const char *digits) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    for (unsigned bits = 0, held = 0; *digits; digits++) {
        bits = bits << 6 | (unsigned)(strchr(alphabet, *digits) - alphabet);
        if ((held += 6) >= 8)
            add_bytes(seed, &(uint8_t){(uint8_t)(bits >> (held -= 8))}, 1);
    }
}

static void sow_identity(const char *uri) {
    mu_identity identity;
    MU_SCOPED(mu_free_drop) char *token = NULL;
    mu_strings addresses = {.items = (char *[]){"127.0.0.1:7100", "[::1]:7100"}, .count = 2};
    MUST(mu_identity_from_uri(uri, &identity));
    identity.expires = INT32_MAX;
    MUST(mu_token_sign(signer, &identity, &addresses, mu_authority_certificate(authority), &token));
    const char *digits = token + strlen(MU_TOKEN_PREFIX);
    MU_SCOPED(mu_buffer_clear) mu_buffer packed = {0};
    add_decoded(&packed, digits);
    mu_reader claims = find_field(contents_of(&packed), CLAIMS).bytes;

    mu_buffer seed = {0};
    add_format(&seed, "0%s", digits);
    sow(&seed);
    add_text(&seed, "1");
    add_bytes(&seed, mu_buffer_data(&packed), packed.size);
    sow(&seed);
    add_text(&seed, "2");
    add_bytes(&seed, claims.at, claims.left);
    sow(&seed);
    add_format(&seed, "4%s", uri);
    sow(&seed);
}

void fuzz_begin(void) {
    MU_SCOPED(mu_free_drop) char *key = NULL;
    MUST(mu_key_generate(&key));
    MUST(mu_key_public(key, &public_key));
    MUST(mu_authority_open(".", &authority));
    MUST(mu_token_signer_open(".", &signer));
    MUST(mu_gate_create(mu_authority_certificate(authority), &gate));
    mu_gate_open(gate, mu_token_signer_key(signer));

    sow_identity("muster://worker/w1");
    sow_identity("muster://client/c-2/model/a%2Fb");
    sow_identity("muster://client/c-3/job/%C3%A9/rank/7");

    mu_buffer seed = {0};
    add_bytes(&seed, "3", sizeof "3"); /* a ticket starts with a zero */
    add_message(&seed, &MU_PB(ticket_claims, .session = 1, .rank = 1, .holder = "c-3",
                              .settings = &MU_PB(job_settings, .name = "a", .world_size = 2))
                            .base);
    sow(&seed);
}
