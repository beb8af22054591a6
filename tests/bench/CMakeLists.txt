pmfuse_test(bench
  SOURCES pmemobj_test.cpp program_test.cpp workloads_test.cpp
  USES mounted_pool pmfuse_bench_systems)
add_dependencies(bench_test pmfuse-bench pmfuse-preload)

# The interpreter that bench/run names, for which Debian's matplotlib is installed.
add_test(NAME BenchHarness COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_harness.py)
set_tests_properties(BenchHarness PROPERTIES
  ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/bench;PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR}"
  LABELS bench SKIP_RETURN_CODE 77 TIMEOUT 300)

add_test(NAME BenchResults COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_results.py)
set_tests_properties(BenchResults PROPERTIES
  ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench LABELS bench TIMEOUT 120)
