find_package(GTest REQUIRED)
include(GoogleTest)

# Nobody profiles the tests' own code, and a failure names its line anyway.
add_compile_options($<$<CONFIG:Release>:-g0>)

# Parsing GoogleTest is most of the work of compiling a test, so all suites share one precompiled
# copy. Test code is built without optimisation for the same reason.
add_library(test_main STATIC support/main.cpp)
target_link_libraries(test_main PUBLIC GTest::gtest GTest::gmock pmfuse_base)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(test_main PUBLIC -O0)
target_precompile_headers(test_main PRIVATE <gtest/gtest.h> <gmock/gmock.h> <fmt/format.h>
                          <filesystem> <thread> <random>)
set_target_properties(test_main PROPERTIES POSITION_INDEPENDENT_CODE OFF)

# pmfuse_test(NAME SOURCES ... USES ... [ALONE FILTER]) declares the suite NAME_test. The tests that
# match the GoogleTest FILTER never run beside another.
function(pmfuse_test name)
  cmake_parse_arguments(arg "" ALONE "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE test_main ${arg_USES})
  target_precompile_headers(${name}_test REUSE_FROM test_main)
  set_target_properties(${name}_test PROPERTIES POSITION_INDEPENDENT_CODE OFF
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       TEST_FILTER "*-${arg_ALONE}" PROPERTIES TIMEOUT 900 LABELS "${name}")
  if(arg_ALONE)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                         TEST_FILTER "${arg_ALONE}"
                         PROPERTIES TIMEOUT 900 LABELS "${name}" RUN_SERIAL TRUE)
  endif()
endfunction()

# Each folder with a CMakeLists.txt holds one suite.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
