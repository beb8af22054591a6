// Lets a test that runs one thread at a time learn that the running thread is about to sleep until
// another has done something. Only paths that would otherwise enter the kernel look at the hook.
#pragma once

namespace pmfuse {

inline thread_local void (*wait_hook)() = nullptr;

// True if the hook has done the waiting. As after a sleep, the caller must test its condition
// again.
inline bool waited_in_hook() {
  if (wait_hook == nullptr) return false;
  wait_hook();
  return true;
}

}  // namespace pmfuse
