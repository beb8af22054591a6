pmfuse_layer(share
  SOURCES block.cpp inode_entry.cpp map_allocator.cpp sharing.cpp
  USES pmfuse_alloc)
