add_library(restart_faults SHARED faults.cpp)
set_target_properties(restart_faults PROPERTIES CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

pmfuse_test(restart
  SOURCES clients_test.cpp command_test.cpp pause_test.cpp programs_test.cpp trouble_test.cpp
          volume_test.cpp
  USES libpmfuse mounted_pool pmfuse_control pmfuse_format pmfuse_handover)
add_dependencies(restart_test restart_faults)

# The short form, without fsx. tools/conformance.sh runs the long one.
add_test(NAME restart.soak COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/soak_test.sh)
set_tests_properties(restart.soak PROPERTIES LABELS apps TIMEOUT 900 SKIP_RETURN_CODE 77
                     ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
