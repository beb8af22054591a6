pmfuse_layer(base
  SOURCES affinity.cpp background_worker.cpp cpu.cpp helper_threads.cpp locks.cpp log.cpp memory.cpp
          pause.cpp printable.cpp sizes.cpp
  USES absl::function_ref absl::inlined_vector fmt::fmt tl::expected Threads::Threads)

# Linking this lets a program's malloc use the reserve of memory.h. A sanitizer needs its own malloc.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_library(pmfuse_malloc INTERFACE)
else()
  add_library(pmfuse_malloc OBJECT malloc.cpp)
  target_compile_options(pmfuse_malloc PRIVATE -fno-builtin)
  target_link_libraries(pmfuse_malloc PUBLIC pmfuse_base ${CMAKE_DL_LIBS})
endif()
