pmfuse_test(mount
  SOURCES control_test.cpp kill_test.cpp lifecycle_test.cpp operations_test.cpp options_test.cpp
          permissions_test.cpp refusals_test.cpp
          front_ends_test.cpp grow_test.cpp remount_test.cpp
  USES mounted_pool pmfuse_control pmfuse_direct pmfuse_format
  ALONE Lifecycle.NoThreadRunsWhileIdle)  # Each mount that another test makes wakes the daemon.
target_compile_definitions(mount_test PRIVATE PMFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(mount_test mount.pmfuse umount.pmfuse)
