pmfuse_layer(media SOURCES medium.cpp site.cpp USES pmfuse_base)

pkg_check_modules(blkid REQUIRED IMPORTED_TARGET blkid)
pmfuse_layer(device
  SOURCES device/contents.cpp device/device_lock.cpp device/fault_guard.cpp device/flush_policy.cpp
          device/call_counts.cpp device/flush_routines.cpp device/grow_limit.cpp
          device/hardware.cpp device/mapped_medium.cpp device/mapping.cpp device/page_syncer.cpp
          device/pmem2.cpp device/pool_file.cpp device/pool_lock.cpp device/system_files.cpp
          device/numa.cpp device/pool_mounts.cpp device/process_files.cpp device/write_split.cpp
  USES pmfuse_media PkgConfig::blkid)
target_include_directories(pmfuse_device SYSTEM PUBLIC ${pmem2_INCLUDE_DIRS})

add_subdirectory(simulated)
