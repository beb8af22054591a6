// The floor's answers to the kernel. It has a handler wherever the daemon has one that the
// workloads reach, because a missing handler makes the kernel stop sending that request.
#pragma once

#include <cstddef>
#include <vector>

#include "base/locks.h"
#include "floor/name_table.h"
#include "fuse/session/session.h"

namespace pmfuse::bench {

struct Floor {
  // With `copy_bytes`, writes are copied to that much memory and reads are served from it.
  explicit Floor(std::size_t copy_bytes);
  ~Floor();
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;

  const bool copies;
  std::vector<char> arena;
  Lock lock;  // For all nodes. It is never held across a reply.
  Node root;
  std::uint64_t files_made = 0;
};

// They expect a Floor in Session::server().
fuse_lowlevel_ops floor_handlers();

}  // namespace pmfuse::bench
