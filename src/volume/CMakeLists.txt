pmfuse_layer(volume
  SOURCES admin.cpp carried_inode.cpp
          coffer.cpp coffer_table.cpp dissolve.cpp gates.cpp lookup.cpp lost_data.cpp
          monitor.cpp preparation.cpp provisional_pages.cpp shared_pages.cpp standby_pages.cpp
          volume.cpp
          adopt/adopt.cpp adopt/survey.cpp
          cleaner/cleaner.cpp cleaner/cleaner_thread.cpp cleaner/donors.cpp cleaner/relocate.cpp
          cleaner/shared_pages.cpp cleaner/sharers.cpp reclaim/recount.cpp
          mapping/begin.cpp mapping/end.cpp mapping/mapped_files.cpp mapping/whole_extents.cpp
          reclaim/reclaim.cpp reclaim/reclaim_thread.cpp remount.cpp reopening.cpp
          scrub/checks.cpp scrub/conversion.cpp scrub/pieces.cpp scrub/scrub.cpp scrub/scrubber.cpp
          scrub/walk.cpp
          snapshot/bulk_change.cpp snapshot/content_copy.cpp snapshot/delete.cpp snapshot/list.cpp
          snapshot/live_walk.cpp snapshot/take.cpp snapshot/teardown.cpp snapshot/tree_copy.cpp
  USES pmfuse_core)
