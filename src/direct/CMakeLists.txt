pmfuse_layer(shared
  SOURCES shared/block.cpp shared/inode_entry.cpp shared/map_allocator.cpp shared/membership.cpp
          shared/multi_process.cpp shared/shared_memory.cpp
  USES pmfuse_core)

pmfuse_layer(attach
  SOURCES shared/daemon_liveness.cpp shared/protocol.cpp
          client/attachment.cpp client/client_engine.cpp client/connection.cpp client/job_control.cpp
          client/mount_watch.cpp client/ownership.cpp client/protection_key.cpp client/reopen.cpp
  USES pmfuse_control pmfuse_device pmfuse_shared pmfuse_volume)

pmfuse_layer(mmap
  SOURCES mmap/addresses.cpp mmap/mapping_changes.cpp mmap/mapping_table.cpp mmap/mount_source.cpp
          mmap/other_users.cpp mmap/source.cpp
  USES pmfuse_device pmfuse_volume)

pmfuse_layer(direct
  SOURCES daemon/attach_server.cpp daemon/direct_reclaim.cpp daemon/mount_alarm.cpp
          daemon/shareable_coffer.cpp daemon/shared_inodes.cpp daemon/sharing.cpp
          mmap/grants.cpp
  USES pmfuse_attach)

# Apart from the layers that it belongs to, since the libraries must not carry C++'s streams.
pmfuse_layer(handover
  SOURCES ../base/handover.cpp ../volume/handover.cpp daemon/handover.cpp
  USES pmfuse_direct cereal::cereal)
add_subdirectory(vfs)
add_subdirectory(capi)
add_subdirectory(preload)
