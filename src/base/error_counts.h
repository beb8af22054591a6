// How many calls have failed in the ways that an administrator watches for.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace pmfuse {

struct ErrorCounts {
  ErrorCounts& operator+=(const ErrorCounts& more) {
    enospc += more.enospc;
    edquot += more.edquot;
    eio += more.eio;
    return *this;
  }

  std::uint64_t enospc = 0;
  std::uint64_t edquot = 0;
  std::uint64_t eio = 0;
};

// It has no lock and no pointer, so processes can share it.
class ErrorCounter {
 public:
  // Ignores any other error.
  void count(int error) {
    if (error == ENOSPC) ++enospc_;
    if (error == EDQUOT) ++edquot_;
    if (error == EIO) ++eio_;
  }
  ErrorCounts counts() const { return {enospc_, edquot_, eio_}; }

  template <class Handover>
  void carry(Handover& handover) {
    handover(enospc_, edquot_, eio_);
  }

 private:
  std::atomic<std::uint64_t> enospc_{0};
  std::atomic<std::uint64_t> edquot_{0};
  std::atomic<std::uint64_t> eio_{0};
};

}  // namespace pmfuse
