pmfuse_test(direct
  SOURCES attachment_test.cpp kill_test.cpp protection_test.cpp
  USES mounted_pool pmfuse_direct)
