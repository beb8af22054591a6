pmfuse_test(boundary
  SOURCES agreement_test.cpp clones_test.cpp direct_read_test.cpp durability_test.cpp
          early_reads_test.cpp full_pool_test.cpp mapping_test.cpp pause_test.cpp
          range_set_test.cpp stopping_test.cpp syncfs_test.cpp
  USES mounted_pool pmfuse_control pmfuse_format pmfuse_fuse pmfuse_simulated
  ALONE *OnACoveredMount*)
