pmfuse_test(client
  SOURCES api_test.cpp direct_test.cpp kernel_test.cpp model_test.cpp walk_test.cpp
          ../engine/model.cpp
  USES libpmfuse mounted_pool pmfuse_client pmfuse_mkfs)

add_test(NAME client.installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed_test.sh)
set_tests_properties(client.installed PROPERTIES LABELS client TIMEOUT 300 SKIP_RETURN_CODE 77
  ENVIRONMENT "PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR}")
