# The fixture of every suite that mounts. Linking it also builds the programs that it runs.
add_library(mounted_pool STATIC ../support/mounted_pool.cpp)
target_link_libraries(mounted_pool PUBLIC test_main PRIVATE pmfuse_fuse_session)
target_compile_definitions(mounted_pool PRIVATE PMFUSE_BIN_DIR="${PROJECT_BINARY_DIR}/bin")
add_dependencies(mounted_pool pmfuse pmfusectl mkfs.pmfuse fsck.pmfuse)

pmfuse_test(mount
  SOURCES control_test.cpp kill_test.cpp lifecycle_test.cpp operations_test.cpp options_test.cpp
          permissions_test.cpp refusals_test.cpp
  USES mounted_pool pmfuse_control pmfuse_format)
target_compile_definitions(mount_test PRIVATE PMFUSE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  PMFUSE_LIBFUSE_HAS_TMPFILE=$<VERSION_GREATER_EQUAL:${fuse3_VERSION},3.17>)
