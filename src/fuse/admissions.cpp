#include "fuse/admissions.h"

#include <sys/stat.h>

#include <algorithm>

namespace pmfuse {
namespace {

// A client that dies leaves its grant behind.
constexpr std::size_t kGrantsMax = 256;

}  // namespace

void Admissions::grant(const fuse_ctx& caller, Ino ino) {
  const Grant grant{caller.pid, caller.uid, ino};
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(grants_, grant) != 0) return;
  if (grants_.size() == kGrantsMax) grants_.pop_front();
  grants_.push_back(grant);
  is_empty_ = false;
}

void Admissions::apply(const fuse_ctx& caller, Stat& stat) {
  if (is_empty_) return;
  const std::scoped_lock lock(mutex_);
  if (std::erase(grants_, Grant{caller.pid, caller.uid, stat.ino}) == 0) return;
  is_empty_ = grants_.empty();
  // The kernel has one copy of the attributes, and nobody must run the file as its supposed owner.
  if (stat.uid != caller.uid) stat.mode &= ~S_ISUID;
  stat.uid = caller.uid;
  stat.mode |= S_ISDIR(stat.mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
}

}  // namespace pmfuse
