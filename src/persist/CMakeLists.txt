pmfuse_layer(persist
  SOURCES backlog.cpp generations.cpp health.cpp intent.cpp persister.cpp recovery.cpp round.cpp
          worker.cpp
  USES pmfuse_share pmfuse_structures)
