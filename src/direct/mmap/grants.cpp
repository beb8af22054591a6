#include "direct/mmap/grants.h"

#include <random>
#include <thread>

#include "base/pause.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

constexpr std::chrono::milliseconds kPollInterval{200};
// The kernel keeps a file's locks in a list, so looking for thousands takes long.
constexpr int kRestPerPollTime = 20;

}  // namespace

MappingGrants::MappingGrants(Volume& volume, MappedMedium& medium, std::function<void(Ino)> on_end)
    : volume_(volume),
      medium_(medium),
      on_end_(std::move(on_end)),
      next_token_(std::uint64_t{std::random_device()()} << 16) {}

Outcome<> MappingGrants::check_pool() const {
  // Even if the user has turned msync off. Besides, overlayfs would let a token's lock go early.
  if (medium_.is_paged() || medium_.kind() == PoolKind::kOrdinaryFile)
    return problem(EOPNOTSUPP, "the pool needs msync, so a flush would make no store durable");
  if (granule_bytes() != kPageBytes && granule_bytes() != kExtentBytes)
    return problem(EOPNOTSUPP, "the pool's device cannot be mapped 2 MiB at a time");
  return {};
}

std::uint64_t MappingGrants::granule_bytes() const { return medium_.file().alignment_bytes(); }

std::shared_ptr<MappingGrants::File> MappingGrants::find(Ino ino) {
  if (is_empty_) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  return found == files_.end() ? nullptr : found->second;
}

std::vector<Ino> MappingGrants::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<Ino> inos;
  inos.reserve(files_.size());
  for (const auto& [ino, file] : files_) inos.push_back(ino);
  return inos;
}

Result<std::shared_ptr<MappingGrants::File>> MappingGrants::find_or_add(Ino ino) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return refuse(ENOTCONN);
  try {
    if (!poller_) {
      poller_ = std::make_unique<BackgroundWorker>(
          kPollInterval, [this] { return poll(); }, "pmfuse-mappings");
    }
  } catch (const std::system_error&) {
    return refuse(EAGAIN);
  }
  std::shared_ptr<File>& file = files_[ino];
  if (!file) file = std::make_shared<File>();
  is_empty_ = false;
  poller_->alert();
  return file;
}

bool MappingGrants::poll() {
  const ActiveWork work;
  const auto start = std::chrono::steady_clock::now();
  if (start >= next_poll_) {
    settle_all();
    const auto spent = std::chrono::steady_clock::now() - start;
    next_poll_ = start + std::min<decltype(spent)>(kRestPerPollTime * spent, 25 * kPollInterval);
  }
  return !is_empty_;
}

Outcome<> MappingGrants::add(Ino ino, std::uint64_t token, const MappingWish& wish,
                             absl::FunctionRef<bool()> gives_up) {
  while (true) {
    const Result<std::shared_ptr<File>> found = find_or_add(ino);
    if (!found) {
      on_end_(ino);
      return problem(found.error());
    }
    File& file = **found;
    std::unique_lock lock(file.mutex);
    if (file.has_ended) continue;
    Outcome<> begun;
    if (!file.is_held) {
      const Result<Stat> held = volume_.hold(ino);
      file.is_held = held.has_value();
      if (!held) begun = problem(held.error());
    }
    file.is_being_prepared = true;
    if (begun) begun = begin_mapping(volume_, ino, wish, gives_up);
    file.is_being_prepared = false;
    // Nobody has locked token 0, so a grant that has failed ends like any other.
    file.tokens.push_back(begun ? token : 0);
    lock.unlock();
    if (!begun) settle(ino);
    return begun;
  }
}

void MappingGrants::settle(Ino ino) {
  const std::shared_ptr<File> file = find(ino);
  if (!file) return;
  // Preparing a large file takes long, and it will be mapped still.
  std::unique_lock lock(file->mutex, std::defer_lock);
  for (; !lock.try_lock(); std::this_thread::sleep_for(std::chrono::microseconds(50))) {
    if (file->is_being_prepared) return;
  }
  if (file->has_ended || is_stopped_) return;
  std::size_t ended = std::erase_if(file->tokens, [&](std::uint64_t token) {
    return token == 0 || !is_mapping_locked(medium_.file().fd(), token);
  });
  if (ended == 0) return;
  if (file->tokens.empty() && file->is_held && end_mappings(volume_, ino) == refuse(EAGAIN)) {
    file->tokens.push_back(0);  // The next poll tries again.
    --ended;
  }
  const bool is_last = file->has_ended = file->tokens.empty();
  if (is_last) {
    const std::scoped_lock table_lock(mutex_);
    files_.erase(ino);
    is_empty_ = files_.empty();
  }
  lock.unlock();
  for (; ended != 0; --ended) on_end_(ino);
  if (is_last && file->is_held) volume_.forget(ino);
}

void MappingGrants::settle_all() {
  if (is_empty_) return;
  for (const Ino ino : all()) settle(ino);
}

std::size_t MappingGrants::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  std::unique_ptr<BackgroundWorker> poller = std::move(poller_);
  lock.unlock();
  poller.reset();
  settle_all();
  is_stopped_ = true;
  std::ignore = flush_all_mappings(volume_);  // The unmount tells of a medium that has failed.
  return all().size();
}

}  // namespace pmfuse
