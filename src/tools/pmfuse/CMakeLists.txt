add_executable(pmfuse background.cpp main.cpp remount.cpp)
target_link_libraries(pmfuse PRIVATE pmfuse_cli pmfuse_fuse pmfuse_malloc)
# The other programs load libpmem2 when they need it. Naming it here lets packaging tools see that.
target_link_options(pmfuse PRIVATE
  LINKER:--push-state,--no-as-needed,${pmem2_LINK_LIBRARIES},--pop-state)
