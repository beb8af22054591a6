# Snapshots and clones as a user meets them, one script each.
add_executable(backup_storer storer.cpp)
target_link_libraries(backup_storer PRIVATE Threads::Threads)
set_target_properties(backup_storer PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(backup_storer pmfuse-preload)

foreach(script clone commands direct instant manual postgres sqlite)
  add_test(NAME backup.${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.sh)
  set_tests_properties(backup.${script} PROPERTIES LABELS backup TIMEOUT 1800 SKIP_RETURN_CODE 77
    ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
