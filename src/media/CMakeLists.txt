pkg_check_modules(blkid REQUIRED IMPORTED_TARGET blkid)

pmfuse_layer(media
  SOURCES contents.cpp fault_guard.cpp flush_policy.cpp hardware.cpp mapped_medium.cpp mapping.cpp
          medium.cpp page_syncer.cpp pmem2.cpp pool_file.cpp pool_lock.cpp site.cpp system_files.cpp
          write_split.cpp
  USES pmfuse_base PkgConfig::pmem2 PkgConfig::blkid)
