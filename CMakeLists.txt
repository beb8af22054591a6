cmake_minimum_required(VERSION 3.25)
project(pmfuse VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A soft-updates file system for persistent memory, on FUSE")

option(PMFUSE_BUILD_TESTS "Build the test suites" ON)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

# The layers, from the bottom up. Each uses only those listed before it.
add_subdirectory(src/base)
add_subdirectory(src/cli)
add_subdirectory(src/media)
add_subdirectory(src/media/simulated)
add_subdirectory(src/format)
add_subdirectory(src/alloc)
add_subdirectory(src/structures)
add_subdirectory(src/share)
add_subdirectory(src/persist)
add_subdirectory(src/engine)
add_subdirectory(src/check)
add_subdirectory(src/crashcheck)
add_subdirectory(src/explain)
add_subdirectory(src/doctor)
add_subdirectory(src/control)
add_subdirectory(src/direct)
add_subdirectory(src/tools/mkfs)
add_subdirectory(src/client)
add_subdirectory(src/preload)
add_subdirectory(src/fuse)
add_subdirectory(src/tools/fsck)
add_subdirectory(src/tools/pmfusectl)
add_subdirectory(bench)
include(cmake/Install.cmake)

# The layers that every operation passes through are worth the longer compile.
foreach(layer format alloc structures share persist engine client)
  target_compile_options(pmfuse_${layer} PRIVATE $<$<CONFIG:Release>:-O3>)
endforeach()

if(PMFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
