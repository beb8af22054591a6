// Resolves the paths of one call, as path_resolution(7) has it. What it returns may be borrowed
// from a pivot or point into a symlink's text, and so must not outlive it.
#pragma once

#include <forward_list>
#include <string>

#include "client/stage.h"

namespace pmfuse::client {

// The last name of a path, and the directory that it is in, which the caller may search.
struct Place {
  Directory directory;
  std::string_view name;  // Empty if the path is the root.
  bool wants_directory;   // A slash follows it.

  Ino parent() const { return directory.inode.ino(); }
  const Rights& rights() const { return directory.rights; }
  bool is_plain() const { return !name.empty() && name != "." && name != ".."; }
};

struct Found {
  Held inode;  // Borrowed only after AT_EMPTY_PATH.
  Stat stat;
};

class Walker {
 public:
  explicit Walker(FileSystem& file_system);
  // For credentials other than the thread's. It uses no pivots.
  Walker(FileSystem& file_system, const Credentials& caller);

  Engine& engine() const { return engine_; }
  const Credentials& caller() const { return caller_; }
  Creator creator() const { return {caller_.uid, caller_.gid, caller_.umask}; }
  bool is_read_only() const { return (settings_.mount_flags & ST_RDONLY) != 0; }

  // All but the last name.
  Result<Place> place_of(At at);
  // The last name, which is not followed.
  Result<Found> look_up(const Place& place);
  // Moves `place` to where the symlink that is there points.
  Result<> follow(Place& place, const Found& link);
  // All three. `flags` may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
  Result<Found> find(At at, int flags);
  Result<Found> find_to_change(At at, int flags);  // EROFS if nothing can be changed.

  // As the free function, and EROFS for a write that would reach a read-only pool.
  Result<> check_access(const Stat& inode, int wanted) const;

 private:
  Result<Directory> open_start(Ino start);
  Result<Found> look_up(const Directory& directory, std::string_view name);
  Result<std::string_view> enter_link(Directory& directory, const Found& link);
  // These move `directory` along. descend() returns whether the step was a plain one.
  Result<bool> descend(Directory& directory, std::string_view name);
  Result<> descend_all(Directory& directory, std::string_view path);

  Engine& engine_;
  const Settings& settings_;
  const Credentials& caller_;
  Stages::Lease lease_;
  unsigned links_followed_ = 0;
  std::forward_list<std::string> link_texts_;
};

}  // namespace pmfuse::client
