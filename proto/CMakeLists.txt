# nanopb's generator needs the Python that has the system's protobuf package.
function(muster_has_protobuf result python)
  execute_process(COMMAND ${python} -c "import google.protobuf"
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(PROTOC protoc REQUIRED)
find_program(PROTOC_GEN_C protoc-gen-c REQUIRED)
find_program(NANOPB_GENERATOR NAMES nanopb_generator.py nanopb_generator REQUIRED)
find_program(PROTO_PYTHON python3 HINTS /usr/bin VALIDATOR muster_has_protobuf REQUIRED)

# protobuf-c encodes the messages of `control`, and nanopb those of `payload`. `services` have none.
set(control
  muster/v1/groups muster/v1/identity muster/v1/items muster/v1/jobs muster/v1/membership
  muster/v1/models muster/v1/overview muster/v1/peers muster/v1/runs muster/v1/store
  muster/v1/tensor muster/v1/trainer
  compat/grpc/health/v1/health compat/grpc/reflection/v1/reflection)
set(payload
  muster/v1/collective muster/v1/exec muster/v1/parcel muster/v1/tensor muster/v1/weights
  compat/flower/transport compat/xgboost/federated)
set(services
  muster/v1/coordinator muster/v1/worker compat/grpc/reflection/v1alpha/reflection
  compat/xgboost/federated_old)

set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})
list(TRANSFORM control APPEND .proto OUTPUT_VARIABLE control_protos)
list(TRANSFORM payload APPEND .proto OUTPUT_VARIABLE payload_protos)
list(TRANSFORM services APPEND .proto OUTPUT_VARIABLE service_protos)
set(all_protos ${control_protos} ${payload_protos} ${service_protos} muster/v1/access.proto)
list(REMOVE_DUPLICATES all_protos)

set(generated ${out}/messages.h ${out}/services.h)
foreach(name ${control})
  list(APPEND generated ${out}/${name}.pb-c.c ${out}/${name}.pb-c.h)
endforeach()
foreach(name ${payload})
  list(APPEND generated ${out}/${name}.pb.c ${out}/${name}.pb.h)
endforeach()

# -E: a muster package on PYTHONPATH would hide the one that is generated here.
add_custom_command(
  OUTPUT ${generated} ${out}/services.c ${out}/muster.binpb
  COMMAND ${PROTOC} -I. --include_imports --include_source_info -o ${out}/muster.binpb ${all_protos}
  COMMAND ${PROTOC} -I. --plugin=${PROTOC_GEN_C} --c_out=${out} ${control_protos}
  COMMAND ${PROTOC} -I. --python_out=${out} muster/v1/access.proto muster/v1/identity.proto
  COMMAND ${PROTO_PYTHON} ${NANOPB_GENERATOR} -q -I. -f nanopb.options -D ${out}
          -x muster/v1/access.proto -x muster/v1/trainer.proto ${payload_protos}
  COMMAND ${PROTO_PYTHON} -B -E generate.py ${out} ${control_protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${all_protos} nanopb.options generate.py
  COMMENT "Generating messages and services"
  VERBATIM)

add_library(mu_messages STATIC ${generated})
target_include_directories(mu_messages SYSTEM PUBLIC ${out})
target_link_libraries(mu_messages PUBLIC PkgConfig::PROTOBUF_C nanopb::runtime)
target_compile_options(mu_messages PRIVATE -w)
