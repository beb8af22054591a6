pmfuse_layer(format
  SOURCES checksum.cpp home.cpp pool.cpp superblock.cpp
  USES pmfuse_media PkgConfig::xxhash)
