pmfuse_layer(alloc
  SOURCES extent_table.cpp free_space.cpp list_allocator.cpp maps.cpp
  USES pmfuse_format)
