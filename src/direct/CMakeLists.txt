pmfuse_layer(direct
  SOURCES attachment.cpp joining.cpp line.cpp protection_key.cpp pulse.cpp reception.cpp
          reopen.cpp
  USES pmfuse_control pmfuse_engine)
