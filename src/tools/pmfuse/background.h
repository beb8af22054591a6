// Going into the background without losing errors. The process forks before it does anything else.
// The parent stays until the child says that the mount is usable, or exits with the child's status.
#pragma once

#include <vector>

#include "base/descriptor.h"
#include "base/result.h"

namespace pmfuse {

class Background {
 public:
  // Returns only in the child, which keeps the terminal and the working directory for now.
  static Outcome<Background> fork();

  // Leaves the terminal, closes the descriptors that it inherited, moves the log to syslog, and
  // lets the parent exit with success.
  void detach();

 private:
  Background(int to_parent, std::vector<Descriptor> inherited)
      : to_parent_(to_parent), inherited_(std::move(inherited)) {}

  int to_parent_;
  // They stay open until the mount exists, since the pool may be named as /dev/fd/N.
  std::vector<Descriptor> inherited_;
};

// Opens /dev/null for each that is closed. Otherwise the pool could get its number, and then be
// written to by the log, or be replaced by detach().
void fill_standard_streams();

// Keeps only warnings and errors on stderr, and sends the rest to syslog.
void log_quietly();

}  // namespace pmfuse
