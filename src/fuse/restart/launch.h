// How the daemon was started, which is how a restart starts the next.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

namespace pmfuse {

struct Launch {
  // The command line, with that list of changes to the options, and `extra` among its flags.
  std::vector<std::string> words(const std::string& changes,
                                 const std::vector<std::string>& extra) const;

  // The path by which the first daemon was started. Its symbolic links are not resolved, since an
  // upgrade may be a change of one.
  std::string program;
  std::vector<std::string> flags;    // Such as --foreground.
  std::vector<std::string> options;  // A list for each -o.
  std::string pool;
  std::string mount_point;
};

// For Launch::program. Call it before changing the working directory.
std::string own_program();

// Of all the directories and symbolic links by which a path leads to its file, and of that file.
struct Route {
  std::set<uid_t> owners;
  std::set<dev_t> devices;
};
// It ends where the path does not exist. A relative one starts at the root, as the daemon does.
Route route_to(const std::string& path);

// For exec. It points into `words`.
std::vector<char*> pointers_to(std::vector<std::string>& words);

}  // namespace pmfuse
