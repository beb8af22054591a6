pmfuse_layer(mkfs
  SOURCES provision.cpp
  USES pmfuse_format)

add_executable(mkfs.pmfuse main.cpp)
target_link_libraries(mkfs.pmfuse PRIVATE pmfuse_mkfs pmfuse_cli)
