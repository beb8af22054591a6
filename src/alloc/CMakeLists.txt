pmfuse_layer(alloc
  SOURCES census.cpp extent_table.cpp free_space.cpp heads.cpp list_allocator.cpp maps.cpp shelves.cpp
          victims.cpp
  USES pmfuse_format)
