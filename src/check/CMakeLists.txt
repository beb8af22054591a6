pmfuse_layer(check
  SOURCES editor.cpp findings.cpp fsck.cpp index_builder.cpp lost_found.cpp mend.cpp pool_state.cpp
          repair.cpp space_maps.cpp walk_index.cpp walk_inode.cpp walk_strays.cpp walker.cpp
  USES pmfuse_persist)
