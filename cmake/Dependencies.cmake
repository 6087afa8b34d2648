find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(PkgConfig REQUIRED)

pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

# gRPC's pkg-config and CMake files pull in all of its C++ dependencies; the C core needs two
# shared libraries.
find_path(GRPC_INCLUDE_DIR grpc/grpc.h REQUIRED)
find_library(GRPC_LIBRARY grpc REQUIRED)
find_library(GPR_LIBRARY gpr REQUIRED)
add_library(gRPC::core INTERFACE IMPORTED)
target_include_directories(gRPC::core INTERFACE ${GRPC_INCLUDE_DIR})
target_link_libraries(gRPC::core INTERFACE ${GRPC_LIBRARY} ${GPR_LIBRARY})

find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb REQUIRED)
find_library(NANOPB_LIBRARY protobuf-nanopb REQUIRED)
add_library(nanopb::runtime INTERFACE IMPORTED)
target_include_directories(nanopb::runtime INTERFACE ${NANOPB_INCLUDE_DIR})
target_link_libraries(nanopb::runtime INTERFACE ${NANOPB_LIBRARY})
