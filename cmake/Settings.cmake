# Compiler settings shared by every target, and the function that declares a layer.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Line tables cost little to build and make profiles and backtraces readable.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")

# Compiling a target's files together halves the build, and lets calls between them be inlined.
option(CMAKE_UNITY_BUILD "Compile each target's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Designated initialisers may leave members to their defaults.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# Only Clang understands the annotations on locks (src/base/locks.h).
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
# Without this, a prefetch for a store is compiled as one for a load.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mprfchw)
endif()
# Lets the linker leave out of the preload library whatever only the daemon calls.
add_compile_options(-ffunction-sections -fdata-sections)
# A failed check names its file from the top of the tree, so that checkouts can share a ccache.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
# GCC collects its garbage once it holds twice this many KiB. The default costs a tenth of a build.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=524288>)
add_compile_definitions(_FILE_OFFSET_BITS=64)

# pmfuse_layer(NAME SOURCES ... USES ...) declares the static library pmfuse_NAME.
function(pmfuse_layer name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_library(pmfuse_${name} STATIC ${arg_SOURCES})
  target_include_directories(pmfuse_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(pmfuse_${name} PUBLIC ${arg_USES})
endfunction()
