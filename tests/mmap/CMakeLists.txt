pmfuse_test(mmap
  SOURCES api_test.cpp calls_test.cpp clones_test.cpp coherence_test.cpp fixture.cpp
          grow_test.cpp lifetime_test.cpp space_test.cpp
  USES libpmfuse mounted_pool fmt::fmt)
add_dependencies(mmap_test pmfuse-preload)

# Real programs, and the two that are made of libraries.
pkg_check_modules(pmdk REQUIRED IMPORTED_TARGET libpmem libpmem2 libpmemobj)
add_executable(mmap_pmdk_user pmdk_user.cpp)
target_link_libraries(mmap_pmdk_user PRIVATE PkgConfig::pmdk)
set_target_properties(mmap_pmdk_user PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
foreach(program pmdk fio lmdb sqlite fsx)
  add_test(NAME mmap.${program} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs_test.sh ${program})
  set_tests_properties(mmap.${program} PROPERTIES LABELS mmap-programs TIMEOUT 1800
    SKIP_RETURN_CODE 77 ENVIRONMENT PMFUSE_BUILD_DIR=${PROJECT_BINARY_DIR})
endforeach()
