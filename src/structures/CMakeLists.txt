pmfuse_layer(structures
  SOURCES content.cpp draft.cpp file_tree.cpp inode.cpp name_index.cpp xattrs.cpp
  USES pmfuse_alloc)
