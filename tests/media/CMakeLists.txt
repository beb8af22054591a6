pmfuse_test(media
  SOURCES fault_test.cpp flush_test.cpp lock_test.cpp open_test.cpp process_files_test.cpp
  USES test_support pmfuse_device)
# Its stand-in for this function must be found before libpmem2's own.
target_link_options(media_test PRIVATE LINKER:--export-dynamic-symbol=pmem2_badblock_next)
