pmfuse_test(coffers
  SOURCES adopt_test.cpp
          commands_test.cpp compact_test.cpp delete_test.cpp isolation_test.cpp reopen_test.cpp
          flags_test.cpp mount_alarm_test.cpp ownership_test.cpp repair_test.cpp shared_test.cpp
          dissolve_test.cpp
  USES mounted_pool pmfuse_control pmfuse_direct pmfuse_format)
