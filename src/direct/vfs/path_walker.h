// PathWalker resolves the paths of one call, as path_resolution(7) describes. Its results may
// borrow an inode from a pivot or point into a symlink's text, so they must not outlive the walker.
#pragma once

#include <forward_list>
#include <string>

#include "direct/vfs/staged_lookup.h"

namespace pmfuse::client {

// The last name of a path, and the directory that holds it. The caller may search that directory.
struct LastComponent {
  Directory directory;
  std::string_view name;  // Empty if the path is the root.
  bool wants_directory;   // A slash follows the name.

  Ino parent() const { return directory.inode.ino(); }
  const Rights& rights() const { return directory.rights; }
  bool is_plain() const { return !name.empty() && name != "." && name != ".."; }
};

struct FoundInode {
  InodeRef inode;  // Borrowed only after AT_EMPTY_PATH.
  Stat stat;
  Ino directory;  // Where its name is, or 0 if the path does not tell.
};

class PathWalker {
 public:
  explicit PathWalker(Vfs& vfs);
  // Walks with credentials other than the thread's, and therefore without pivots.
  PathWalker(Vfs& vfs, const Credentials& caller);

  Engine& engine() const { return engine_; }
  const Credentials& caller() const { return caller_; }
  Creator creator() const { return {caller_.uid, caller_.gid, caller_.umask}; }
  KernelView* kernel() const { return settings_.kernel; }
  unsigned long mount_flags() const {
    return settings_.mount_flags | (kernel() != nullptr ? kernel()->mount_flags() : 0);
  }
  bool is_read_only() const { return (mount_flags() & ST_RDONLY) != 0; }

  // Whether the directory's entries may be changed as things stand.
  bool may_change_entries(Ino directory) const {
    return kernel() == nullptr || kernel()->may_change_content(directory);
  }
  // These give kCachedElsewhere if only the kernel may change the directory's entries, or the
  // attributes of what was found. They may ask for the directory first.
  Result<> claim_entries(Ino directory) const;
  Result<> claim_attributes(const FoundInode& found) const;

  // Resolves all of the path but its last name.
  Result<LastComponent> walk_to_parent(At at);
  // Looks up the last name, without following a symlink.
  Result<FoundInode> look_up(const LastComponent& last);
  // Moves `last` to the target of `link`, the symlink that look_up() found there.
  Result<> follow(LastComponent& last, const FoundInode& link);
  // Resolves a whole path with the three steps above. `flags` may have AT_SYMLINK_NOFOLLOW and
  // AT_EMPTY_PATH.
  Result<FoundInode> find(At at, int flags);
  // The same, for a change of attributes, which it claims. EROFS on a read-only mount.
  Result<FoundInode> find_to_change(At at, int flags);

  // As check_access() in permissions.h, but a write that would reach a read-only pool gives EROFS.
  Result<> check_access(const Stat& inode, int wanted) const;

 private:
  Result<Directory> open_start(Ino start);
  Result<FoundInode> look_up(const Directory& directory, std::string_view name);
  Result<std::string_view> enter_link(Directory& directory, const FoundInode& link);
  // Both functions move `directory` along the path. descend() returns false if the name was ".." or
  // a symlink.
  Result<bool> descend(Directory& directory, std::string_view name);
  Result<> descend_all(Directory& directory, std::string_view path);

  Engine& engine_;
  const Settings& settings_;
  const Credentials& caller_;
  StageSet::Lease lease_;
  unsigned links_followed_ = 0;
  std::forward_list<std::string> link_texts_;
};

}  // namespace pmfuse::client
