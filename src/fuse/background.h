// Going into the background without losing errors. The process forks before it does anything else.
// The parent stays until the child says that the mount is usable, or exits with the child's status.
#pragma once

#include "base/result.h"

namespace pmfuse {

class Background {
 public:
  // Returns only in the child, which keeps the terminal and the working directory for now.
  static Outcome<Background> fork();

  // Leaves the terminal, moves the log to syslog, and lets the parent exit with success.
  void detach() const;

 private:
  explicit Background(int to_parent) : to_parent_(to_parent) {}

  int to_parent_;
};

}  // namespace pmfuse
