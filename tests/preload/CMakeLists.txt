pmfuse_test(preload
  SOURCES any_program_test.cpp anywhere_test.cpp calls_test.cpp clones_test.cpp conversions_test.cpp
          descriptors_test.cpp fixture.cpp locks_test.cpp flags_test.cpp process_test.cpp
          run_test.cpp shadows_test.cpp watchers_test.cpp stdio_test.cpp stress_test.cpp
  USES mounted_pool)
# It uses the mount tests' helpers, whose names the other files have too.
set_source_files_properties(clones_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(preload_test PRIVATE PMFUSE_PRELOAD="$<TARGET_FILE:pmfuse-preload>")
add_dependencies(preload_test pmfuse-preload)

add_test(NAME preload.libc COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/test_libc.py)
set_tests_properties(preload.libc PROPERTIES LABELS preload
  ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})

# Real programs, with the library and without.
foreach(program bash coreutils tar git python sqlite db_bench postmark fio fsx)
  add_test(NAME preload.${program} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs_test.sh ${program})
  set_tests_properties(preload.${program} PROPERTIES LABELS preload TIMEOUT 1800 SKIP_RETURN_CODE 77
    ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
