#include "fuse/missing_names.h"

#include "fuse/session/session.h"

namespace pmfuse {
namespace {

constexpr std::size_t kMissingNamesMax = 1 << 16;
constexpr std::chrono::seconds kUnlistedTime{1};

}  // namespace

double MissingNames::add(Ino directory, const char* name, IsHeld is_held) {
  const std::scoped_lock lock(mutex_);
  if (count_ >= kMissingNamesMax && Clock::now() >= next_sweep_) {
    next_sweep_ = Clock::now() + kUnlistedTime;
    std::erase_if(directories_, [&](const auto& one) {
      if (is_held(one.first)) return false;
      count_ -= one.second.names.size();
      return true;
    });
  }
  Directory& known = directories_[directory];
  if (count_ < kMissingNamesMax) {
    count_ += known.names.emplace(name).second ? 1 : 0;
    return kCacheSeconds;
  }
  // The kernel counts from when it gets the reply.
  known.unlisted_until = Clock::now() + 2 * kUnlistedTime;
  return kUnlistedTime.count();
}

void MissingNames::remove(Ino directory, const char* name) {
  const std::scoped_lock lock(mutex_);
  const auto found = directories_.find(directory);
  if (found == directories_.end()) return;
  Directory& known = found->second;
  count_ -= known.names.erase(name);
  if (known.names.empty() && known.unlisted_until == Clock::time_point()) directories_.erase(found);
}

// A name is added only while its directory is held, so asking under the mutex loses none.
void MissingNames::forget(Ino directory, IsHeld is_held) {
  const std::scoped_lock lock(mutex_);
  const auto found = directories_.find(directory);
  if (found == directories_.end() || is_held(directory)) return;
  count_ -= found->second.names.size();
  directories_.erase(found);
}

std::optional<MissingNames::Names> MissingNames::take(Ino directory) {
  const std::scoped_lock lock(mutex_);
  const auto found = directories_.find(directory);
  if (found == directories_.end()) return Names();
  if (Clock::now() < found->second.unlisted_until) return std::nullopt;
  count_ -= found->second.names.size();
  return std::move(directories_.extract(found).mapped().names);
}

}  // namespace pmfuse
