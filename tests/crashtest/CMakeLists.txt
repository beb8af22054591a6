pkg_check_modules(lmdb REQUIRED IMPORTED_TARGET lmdb)

# The programs under test and their checks. They link nothing of pmfuse.
add_executable(crashtest_calls
  calls/call.cpp calls/caller.cpp calls/generator.cpp calls/main.cpp calls/model.cpp)
target_include_directories(crashtest_calls PRIVATE .)
target_link_libraries(crashtest_calls PRIVATE fmt::fmt)
target_compile_options(crashtest_calls PRIVATE -Og)
add_executable(crashtest_aio_log aio_log.cpp)
add_executable(crashtest_lmdb_writer lmdb_writer.cpp)
target_link_libraries(crashtest_lmdb_writer PRIVATE PkgConfig::lmdb)
add_library(crashtest_faults MODULE faults.cpp)
set_target_properties(crashtest_calls crashtest_aio_log crashtest_lmdb_writer crashtest_faults
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# harness.py says how to run their longer forms.
foreach(name applications command faults random_calls teaching)
  add_test(NAME crashtest.${name}
           COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(crashtest.${name} PROPERTIES LABELS crashtest TIMEOUT 3600 SKIP_RETURN_CODE 77
                       ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
