pmfuse_layer(core
  SOURCES alloc/extent_index.cpp alloc/extent_table.cpp alloc/free_space.cpp alloc/heads.cpp
          alloc/list_allocator.cpp alloc/map_sums.cpp alloc/maps.cpp alloc/mark_bitmap.cpp
          alloc/victims.cpp
          structures/content.cpp structures/draft.cpp structures/file_tree.cpp structures/inode.cpp
          structures/name_index.cpp structures/reserved_space.cpp structures/sums.cpp
          structures/visitor.cpp structures/xattrs.cpp
          persist/backlog.cpp persist/generations.cpp persist/health.cpp persist/intent.cpp
          persist/persister.cpp persist/recovery.cpp persist/round.cpp
          fs/acl.cpp fs/attributes.cpp fs/call.cpp fs/checksums.cpp fs/clone.cpp fs/create.cpp
          fs/engine.cpp fs/file_system.cpp fs/inode_cache.cpp fs/inode_ops.cpp fs/lookup.cpp
          fs/mapped.cpp fs/range_locks.cpp fs/read.cpp fs/rename.cpp fs/single_process.cpp
          fs/temperature.cpp fs/transaction.cpp fs/write.cpp fs/xattrs.cpp
  USES pmfuse_format)
