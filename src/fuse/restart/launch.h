// How the daemon was started, which is how a restart starts the next.
#pragma once

#include <string>
#include <vector>

namespace pmfuse {

struct Launch {
  // The command line, with that list of options, and `extra` among its flags.
  std::vector<std::string> words(const std::string& list,
                                 const std::vector<std::string>& extra) const;

  // The path by which the first daemon was started. Its symbolic links are not resolved, since an
  // upgrade may be a change of one.
  std::string program;
  std::vector<std::string> flags;  // Such as --foreground.
  std::string options;             // One list.
  std::string pool;
  std::string mount_point;
};

// For Launch::program. Call it before changing the working directory.
std::string own_program();

// `present`, less the options to which `changes` gives new values, and then `changes`.
std::string merge_options(const std::string& present, const std::string& changes);

// For exec. It points into `words`.
std::vector<char*> pointers_to(std::vector<std::string>& words);

}  // namespace pmfuse
