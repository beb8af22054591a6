pmfuse_layer(base
  SOURCES cpu.cpp locks.cpp log.cpp sizes.cpp
  USES absl::function_ref absl::inlined_vector fmt::fmt tl::expected Threads::Threads)
