// Visits a tree of any depth with one descriptor, and never follows a symlink.
#pragma once

#include <sys/stat.h>

#include <string>

#include <absl/functional/function_ref.h>

#include "base/descriptor.h"
#include "base/result.h"

namespace pmfuse {

struct WalkedFile {
  const Descriptor& directory;  // Has the name. Not open for the top of the tree.
  const std::string& name;      // Empty for the top, like the next.
  const std::string& path;      // From the top, starting with a slash.
  const Descriptor& file;       // Open with O_PATH, so it is the file that `status` describes.
  const struct statx& status;
};

struct TreeVisitor {
  // For every file, and before a directory's entries. True to visit those.
  absl::FunctionRef<Outcome<bool>(const WalkedFile&)> enter;
  // After them.
  absl::FunctionRef<Outcome<>(const WalkedFile&)> leave;
};

// A name that goes meanwhile is skipped. A problem's message starts with the path.
Outcome<> walk_tree(Descriptor top, const TreeVisitor& visitor);

// With O_PATH. An empty descriptor leaves its reason in errno.
Descriptor open_entry(const Descriptor& directory, const std::string& name);
Outcome<struct statx> status_of(const Descriptor& file);
bool is_same_file(const struct statx& one, const struct statx& other);

}  // namespace pmfuse
