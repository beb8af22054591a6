pmfuse_test(direct
  SOURCES attachment_test.cpp kill_test.cpp protection_test.cpp reach_test.cpp stop_test.cpp
  USES mounted_pool pmfuse_direct)
