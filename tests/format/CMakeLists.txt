add_library(test_listing STATIC listing.cpp)
target_link_libraries(test_listing PUBLIC test_sample_pool)
target_compile_options(test_listing PRIVATE -O0)

pmfuse_test(format
  SOURCES features_test.cpp frozen_test.cpp grown_test.cpp mapped_test.cpp shared_test.cpp
  USES test_listing mounted_pool pmfuse_inspect)
target_compile_definitions(format_test PRIVATE PMFUSE_FROZEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(freeze_pools freeze_pools.cpp)
target_link_libraries(freeze_pools PRIVATE test_listing)
target_compile_options(freeze_pools PRIVATE -O0)
set_target_properties(freeze_pools PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
