# No suite, but what the suites share.
add_library(test_support STATIC child.cpp files.cpp)
target_link_libraries(test_support PUBLIC test_main)
target_compile_definitions(test_support PRIVATE PMFUSE_BIN_DIR="${PROJECT_BINARY_DIR}/bin")

# The fixture of every suite that mounts. Linking it also builds the programs that it runs.
add_library(mounted_pool STATIC mounted_pool.cpp)
target_link_libraries(mounted_pool PUBLIC test_support PRIVATE pmfuse_fuse_session)
add_dependencies(mounted_pool pmfuse pmfusectl mkfs.pmfuse fsck.pmfuse)
