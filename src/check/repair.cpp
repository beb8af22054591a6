#include "check/repair.h"

#include <sys/stat.h>

#include "check/index_builder.h"

namespace pmfuse {

void mend(Editor& editor, const Plan& plan) {
  for (const auto& [offset, word] : plan.words) editor.store(offset, word);
  // Nothing is allocated until the last pointer into the space that this frees is gone.
  editor.write_maps();

  // A later link edit overrides an earlier one, and is in the same line, so it persists later.
  for (const auto& [link, pointer] : plan.links) editor.set_link(link, pointer);
  for (const auto& [inode, edit] : plan.inodes) editor.write_twin(inode, edit);
  editor.fence();
  for (const auto& [inode, edit] : plan.inodes) editor.select_twin(inode, edit);
  editor.fence();

  // Link counts, parents and types are now right, so the next run would accept all these entries.
  IndexBuilder builder(editor);
  for (const auto& [root_link, entries] : plan.indexes) builder.replace(root_link, entries);
  builder.break_links();

  // Only now, since a sound inode with a zeroed root would pass for an empty directory.
  for (const Offset inode : plan.destroyed_directories) {
    const InodeEdit edit = editor.new_inode(S_IFDIR | 0700);
    editor.write_twin(inode, edit);
    editor.select_twin(inode, edit);
  }
  builder.build();
}

void finish(Editor& editor, const Plan& plan) {
  for (const Offset link : plan.stale_links) editor.store(link + offsetof(PmLink, latest), 0);
  editor.fence();
  // Commit point. The two words share a line, so the mark goes last.
  editor.store(unclean_since_at(editor.pool().root_coffer()), seal(0));
  editor.store(damaged_mark_at(editor.pool().root_coffer()), seal(0));
  editor.fence();
}

}  // namespace pmfuse
