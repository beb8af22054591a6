pmfuse_layer(simulated
  SOURCES cache_model.cpp rewindable_medium.cpp simulated_medium.cpp
  USES pmfuse_media PkgConfig::xxhash)
