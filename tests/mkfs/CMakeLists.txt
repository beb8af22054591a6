pmfuse_test(mkfs
  SOURCES mkfs_test.cpp provision_test.cpp
  USES pmfuse_mkfs)
target_compile_definitions(mkfs_test PRIVATE MKFS_PROGRAM="$<TARGET_FILE:mkfs.pmfuse>")
add_dependencies(mkfs_test mkfs.pmfuse)
