pmfuse_layer(format
  SOURCES checksum.cpp dissolve.cpp home.cpp pool.cpp superblock.cpp
  USES pmfuse_media PkgConfig::isal PkgConfig::xxhash)

pmfuse_layer(provision SOURCES growth.cpp pool_search.cpp provision.cpp USES pmfuse_device pmfuse_format)
