# The sample pool and its damage_cases also serve tests/damage and tests/fuzz.
add_library(test_sample_pool STATIC
  sample_pool.cpp coffer_damage_cases.cpp damage_cases.cpp mapped_damage_cases.cpp
  shared_damage_cases.cpp)
target_include_directories(test_sample_pool PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_sample_pool PUBLIC pmfuse_check pmfuse_volume pmfuse_simulated)
target_compile_options(test_sample_pool PRIVATE -O0)

pmfuse_test(fsck
  SOURCES byte_damage_test.cpp check_test.cpp coffers_test.cpp inspect_test.cpp program_test.cpp repair_test.cpp
          shared_test.cpp
  USES test_sample_pool mounted_pool pmfuse_check_report pmfuse_inspect)
