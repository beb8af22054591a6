pmfuse_layer(volume
  SOURCES admin.cpp coffer.cpp coffer_table.cpp gates.cpp lookup.cpp lost_data.cpp monitor.cpp
          provisional_pages.cpp volume.cpp
          cleaner/cleaner.cpp cleaner/cleaner_thread.cpp cleaner/donors.cpp cleaner/relocate.cpp
          mapping/begin.cpp mapping/end.cpp mapping/mapped_files.cpp mapping/whole_extents.cpp
          reclaim/reclaim.cpp reclaim/reclaim_thread.cpp remount.cpp reopening.cpp
  USES pmfuse_core)
