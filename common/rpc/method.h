/* The tables that the build generates from proto/. Use them through services.h, whose typed
 * functions make a mismatch between a method and its messages a compile error. */
#ifndef MU_RPC_METHOD_H
#define MU_RPC_METHOD_H

#include "base/memory.h"
#include "trust/identity.h"

/* The largest message. It leaves room for an Exec's pairs beside its rows. */
#define MU_MAX_MESSAGE_BYTES (640 * MU_MIB)

struct grpc_byte_buffer;
typedef struct mu_request mu_request;

/* A handler or a receiver, whose true type its method knows. */
typedef void (*mu_any_function)(void);

typedef struct mu_codec {
    mu_status (*encode)(const void *message, struct grpc_byte_buffer **out);
    mu_status (*decode)(const struct mu_codec *codec, struct grpc_byte_buffer *bytes, void **out);
    void (*release)(void *decoded);
    const void *descriptor;
    size_t max_request_bytes; /* decoding can take many times a message's size */
} mu_codec;

typedef struct mu_method {
    const char *path; /* "/muster.v1.Worker/Exec" */
    const mu_codec *request, *reply;
    bool client_streams, server_streams;
    mu_access access;
    bool bulk;     /* served on the server's bulk engine */
    bool greets;   /* the server speaks first */
    bool shortcut; /* its messages may go through shared memory */
    mu_status (*handle)(mu_any_function handler, void *context, mu_request *request,
                        const void *message);
    void (*receive)(mu_any_function receiver, void *context, mu_status status, const void *reply);
} mu_method;

/* Whether its caller asks once, and then only listens for news. */
static inline bool mu_method_listens(const mu_method *method) {
    return method->server_streams && !method->client_streams;
}

typedef struct mu_service {
    const char *name; /* "muster.v1.Worker" */
    const mu_method *const *methods;
    size_t method_count;
} mu_service;

/* A .proto file, for reflection. */
typedef struct mu_schema_file {
    const char *name;
    const uint8_t *descriptor; /* a serialized FileDescriptorProto */
    size_t descriptor_size;
    const char *const *symbols; /* ends with NULL */
    const size_t *closure;      /* indices of this file, then of all that it imports */
    size_t closure_count;
} mu_schema_file;

extern const mu_schema_file mu_schema_files[];
extern const size_t mu_schema_file_count;

#endif
