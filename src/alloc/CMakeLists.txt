pmfuse_layer(alloc
  SOURCES allocator.cpp extent_table.cpp free_space.cpp maps.cpp
  USES pmfuse_format)
