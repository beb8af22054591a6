pmfuse_layer(control
  SOURCES client.cpp message.cpp
  USES pmfuse_base)
