pmfuse_layer(engine
  SOURCES acl.cpp attributes.cpp change.cpp clients.cpp coffer.cpp coffers.cpp create.cpp engine.cpp gates.cpp
          lock_set.cpp lookup.cpp node.cpp node_table.cpp range_locks.cpp read.cpp reclaim.cpp
          rename.cpp rules.cpp shared_pins.cpp upkeep.cpp write.cpp xattrs.cpp
          cleaner.cpp cleaning.cpp relocate.cpp temperature.cpp
  USES pmfuse_persist)
