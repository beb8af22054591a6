pmfuse_test(scrub
  SOURCES mount_test.cpp volume_test.cpp
  USES mounted_pool libpmfuse pmfuse_check pmfuse_control pmfuse_direct pmfuse_simulated
       nlohmann_json::nlohmann_json)
target_compile_definitions(scrub_test PRIVATE PMFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
