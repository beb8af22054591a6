add_library(test_fuzz_target OBJECT fuzz_target.cpp mutations.cpp)
target_link_libraries(test_fuzz_target PUBLIC test_sample_pool pmfuse_inspect)
target_compile_options(test_fuzz_target PRIVATE -O0)

pmfuse_test(fuzz SOURCES seeded_test.cpp USES test_fuzz_target)

# tools/fuzz.sh compiles everything with libFuzzer's instrumentation, and turns this on.
option(PMFUSE_BUILD_FUZZER "Link pmfuse-fuzz with libFuzzer, which needs Clang" OFF)
if(PMFUSE_BUILD_FUZZER)
  add_executable(pmfuse-fuzz)
  target_link_libraries(pmfuse-fuzz PRIVATE test_fuzz_target)
  target_link_options(pmfuse-fuzz PRIVATE -fsanitize=fuzzer)
  # The harness's own branches say nothing about coverage.
  foreach(harness test_fuzz_target test_sample_pool)
    target_compile_options(${harness} PRIVATE -O1 -fno-sanitize=fuzzer-no-link)
  endforeach()
  # It copies whole extents, which instrumentation would make the bulk of the work.
  target_compile_options(pmfuse_simulated PRIVATE -O2 -fno-sanitize=all)
endif()
