# What `cmake --install` and CPack put on a machine.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(programs muster muster-coordinator muster-worker)
install(TARGETS ${programs} muster-member)

# A shared library of the objects of `source`, which exports the functions that the headers in
# `folder` declare and nothing else.
function(muster_shared_library name source folder)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/muster/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(functions)
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\n[A-Za-z][A-Za-z0-9_ *]*[ *]mu_[a-z0-9_]+\\(" found "${text}")
    list(FILTER found EXCLUDE REGEX "typedef|static")
    list(TRANSFORM found REPLACE ".*[ *](mu_[a-z0-9_]+)\\($" "\\1")
    list(APPEND functions ${found})
  endforeach()
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "MUSTER_0 { global: ${functions}; local: *; };\n")
  list(TRANSFORM functions PREPEND LINKER:--require-defined=)

  set(target ${source}_shared)
  add_library(${target} SHARED $<TARGET_OBJECTS:${source}>)
  target_link_libraries(${target} PRIVATE ${source})
  # gRPC's threads may outlast a dlclose.
  target_link_options(${target} PRIVATE
    ${functions} LINKER:--version-script=${script} LINKER:--no-undefined LINKER:-z,nodelete)
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION 0
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_ARCHIVE_OUTPUT_DIRECTORY} LINK_DEPENDS ${script})
  install(TARGETS ${target} EXPORT muster)
  install(DIRECTORY ${folder}/muster TYPE INCLUDE)

  # The paths are relative to the file, so that the tree can be installed under any prefix.
  set(pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${pkgconfig}
             OUTPUT_VARIABLE includes)
  set(description "${ARGN}")
  configure_file(library.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

muster_shared_library(muster mu_client ${PROJECT_SOURCE_DIR}/client/include
  "Experts, collectives, training, groups and messages on a Muster cluster")
muster_shared_library(muster-coordinator mu_coordinator ${PROJECT_SOURCE_DIR}/coordinator/include
  "A Muster coordinator inside a program")
install(DIRECTORY ${PROJECT_SOURCE_DIR}/common/include/muster TYPE INCLUDE)

set(package_files ${CMAKE_INSTALL_LIBDIR}/cmake/muster)
install(EXPORT muster NAMESPACE muster:: FILE muster-config.cmake DESTINATION ${package_files})
write_basic_package_version_file(muster-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/muster-config-version.cmake DESTINATION ${package_files})

set(manual ${CMAKE_CURRENT_BINARY_DIR}/manual)
add_custom_command(
  OUTPUT ${manual}/completions/muster
  COMMAND ${PROTO_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/manual.py ${manual} ${PROJECT_VERSION}
          ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${programs}
  DEPENDS manual.py ${programs}
  COMMENT "Generating man pages and completions"
  VERBATIM)
add_custom_target(installed ALL DEPENDS ${manual}/completions/muster)
add_dependencies(installed mu_client_shared mu_coordinator_shared)
install(DIRECTORY ${manual}/man1 TYPE MAN)
install(DIRECTORY ${manual}/completions DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion)

install(FILES systemd/muster-coordinator.service systemd/muster-worker.service
        DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME muster.conf)
install(FILES systemd/coordinator.env systemd/worker.env monitoring/alerts.yaml
              monitoring/dashboard.json DESTINATION ${CMAKE_INSTALL_DATADIR}/muster)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Muster project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Turns ordinary machines into one machine for ML")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The coordinator, the worker, the muster command and the C libraries.")
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
include(CPack)
