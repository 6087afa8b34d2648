/* Server reflection, which lets grpcurl work with no .proto file. */
#include "rpc/server_private.h"

#include "base/text.h"
#include "services.h"

#define ASKS(what) MU_PB_SERVER_REFLECTION_REQUEST_HAS_##what
#define ANSWERS(what) MU_PB_SERVER_REFLECTION_RESPONSE_HAS_##what##_RESPONSE

typedef mu_pb_server_reflection_request question;
typedef mu_pb_server_reflection_response answer;

static void reply(mu_request *request, const question *asked, answer *response) {
    response->valid_host = asked->host;
    response->original_request = (question *)asked;
    mu_rpc_reflection_v1_server_reflection_server_reflection_info_reply(request, response);
}

static mu_status list_services(const mu_server *server, mu_request *request,
                               const question *asked) {
    mu_pb_service_response services[MU_SERVER_SERVICES];
    mu_pb_service_response *pointers[MU_SERVER_SERVICES];
    for (size_t i = 0; i < server->service_count; i++) {
        services[i] = MU_PB(service_response, .name = (char *)server->services[i]->name);
        pointers[i] = &services[i];
    }
    mu_pb_list_service_response list =
        MU_PB(list_service_response, .n_service = server->service_count, .service = pointers);
    reply(request, asked,
          &MU_PB(server_reflection_response, .message_response_case = ANSWERS(LIST_SERVICES),
                 .list_services_response = &list));
    return MU_OK;
}

static mu_status send_file(const mu_schema_file *file, mu_request *request, const question *asked) {
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *descriptors = NULL;
    MU_TRY(MU_NEW_ARRAY(descriptors, file->closure_count));
    for (size_t i = 0; i < file->closure_count; i++) {
        const mu_schema_file *needed = &mu_schema_files[file->closure[i]];
        descriptors[i] =
            (ProtobufCBinaryData){needed->descriptor_size, (uint8_t *)needed->descriptor};
    }
    mu_pb_file_descriptor_response files =
        MU_PB(file_descriptor_response, .n_file_descriptor_proto = file->closure_count,
              .file_descriptor_proto = descriptors);
    reply(request, asked,
          &MU_PB(server_reflection_response, .message_response_case = ANSWERS(FILE_DESCRIPTOR),
                 .file_descriptor_response = &files));
    return MU_OK;
}

static bool matches(const mu_schema_file *file, const question *asked) {
    if (asked->message_request_case == ASKS(FILE_BY_FILENAME))
        return mu_text_equal(file->name, asked->file_by_filename);
    if (asked->message_request_case == ASKS(FILE_CONTAINING_SYMBOL))
        for (const char *const *symbol = file->symbols; *symbol; symbol++)
            if (mu_text_equal(*symbol, asked->file_containing_symbol))
                return true;
    return false;
}

/* No message that travels has extensions, so questions about those find nothing. */
static mu_status reflect(void *server, mu_request *request, const question *asked) {
    if (asked->message_request_case == ASKS(LIST_SERVICES))
        return list_services(server, request, asked);
    for (size_t i = 0; i < mu_schema_file_count; i++)
        if (matches(&mu_schema_files[i], asked))
            return send_file(&mu_schema_files[i], request, asked);
    mu_pb_error_response error = MU_PB(error_response, .error_code = MU_NOT_FOUND,
                                       .error_message = "no such file or symbol");
    reply(request, asked,
          &MU_PB(server_reflection_response, .message_response_case = ANSWERS(ERROR),
                 .error_response = &error));
    return MU_OK;
}

void mu_reflection_serve(mu_server *server) {
    mu_rpc_reflection_v1_server_reflection_server_reflection_info_serve(server, reflect, server);
    mu_rpc_reflection_v1alpha_server_reflection_server_reflection_info_serve(server, reflect,
                                                                             server);
}
