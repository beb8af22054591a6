#include "fuse/copy_space.h"

#include "fuse/request.h"
#include "volume/mapping/mapping.h"
#include "volume/shared_pages.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kBytesBetweenLooks = 4 << 20;

}  // namespace

CopySpace::File* CopySpace::find(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_inode_.find(ino);
  return found == by_inode_.end() ? nullptr : &found->second;
}

std::vector<Ino> CopySpace::inodes(std::optional<CofferId> coffer) {
  const std::scoped_lock lock(mutex_);
  std::vector<Ino> numbers;
  for (const auto& [ino, file] : by_inode_) {
    if (!coffer || engine_.coffer_of(ino) == coffer) numbers.push_back(ino);
  }
  return numbers;
}

void CopySpace::count(File& file) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t bytes = file.standby.ranges().bytes();
  standby_bytes_ += bytes - std::exchange(file.counted_bytes, bytes);
}

std::uint64_t CopySpace::standby_pages_in(CofferId coffer) {
  const std::scoped_lock lock(mutex_);
  std::uint64_t pages = 0;
  for (const auto& [ino, file] : by_inode_)
    pages += engine_.coffer_of(ino) == coffer ? file.counted_bytes / kPageBytes : 0;
  return pages;
}

void CopySpace::change(Ino ino, absl::FunctionRef<void(File&)> edit) {
  files_.while_open(ino, [&] {
    File* const file = find(ino);
    if (file == nullptr) return;
    edit(*file);
    count(*file);
  });
}

Result<> CopySpace::set_aside(Session& session, Ino ino, FileRange range) {
  Result<> done;
  files_.while_open(ino, [&] {
    const Result<std::vector<FileRange>> parts = find_shared_parts(engine_, ino, range);
    if (!parts) done = refuse(parts.error());
    if (!parts || parts->empty()) return;
    std::unique_lock lock(mutex_);
    File& file = by_inode_.try_emplace(ino, File{{engine_, ino}, {}}).first->second;
    lock.unlock();
    file.dropping.remove(round_out(range, kPageBytes));
    for (const FileRange part : *parts) {
      if (done) done = file.standby.set_aside(part);
      bytes_since_look_ += part.end - part.begin;
    }
    count(file);
  });
  if (bytes_since_look_ >= kBytesBetweenLooks) {
    bytes_since_look_ = 0;
    limit_standby(session, engine_.coffer_of(ino));
  }
  return done;
}

// Reading through a large clone must not fill the pool, since every writer would then wait for the
// drops. So files that are not mapped give their standby pages back once those outnumber free ones.
void CopySpace::limit_standby(Session& session, CofferId coffer) {
  if (standby_pages_in(coffer) <= engine_.coffers().extents.balance_of(coffer).obtainable_pages)
    return;
  helpers_.start([this, &session, coffer] {
    for (const Ino ino : inodes(coffer))
      give_back(session, ino, [&] { return files_.is_safe_to_drop(session, ino); });
  });
}

Result<std::size_t> CopySpace::write(Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                                     bool keep_times) {
  const auto write_from = [&](std::size_t done) {
    return engine_.write(ino, offset + done, data.subspan(done), keep_times);
  };
  if (is_empty() || data.empty()) return write_from(0);
  std::optional<Result<std::size_t>> written;
  change(ino, [&](File& file) {
    const FileRange pages = round_out({offset, offset + data.size()}, kPageBytes);
    if (!file.standby.ranges().first_within(pages)) return;
    written = write_from(0);
    const std::size_t done = written->value_or(0);
    if (*written ? done < data.size() : is_out_of_space(written->error())) {
      const Result<std::size_t> more =
          file.standby.use(pages).and_then([&] { return write_from(done); });
      written = more || done != 0 ? Result<std::size_t>(done + more.value_or(0)) : more;
    }
    if (*written) file.standby.release(round_out({offset, offset + **written}, kPageBytes));
  });
  return written ? *written : write_from(0);
}

void CopySpace::note_last_close(Ino ino) {
  File* const file = find(ino);
  if (file == nullptr) return;
  file->standby.release_all();
  count(*file);
  const std::scoped_lock lock(mutex_);
  by_inode_.erase(ino);
}

void CopySpace::give_back(Session& session, Ino ino, absl::FunctionRef<bool()> may_drop) {
  const std::scoped_lock one_at_a_time(give_back_mutex_);
  bool has_standby = false;
  change(ino, [&](File& file) {
    file.dropping = file.standby.ranges();
    has_standby = file.dropping.bytes() != 0;
  });
  // Only now, so that the ranges have no page that is first read after the look.
  if (!has_standby || !may_drop()) return;
  for (std::optional<FileRange> step = FileRange{0, 0}; step;) {
    std::ignore = files_.drop(session, ino, *step);
    const FileRange dropped = *std::exchange(step, std::nullopt);
    change(ino, [&](File& file) {
      for (const FileRange part : file.dropping.within(dropped)) file.standby.release(part);
      step = file.dropping.first_within({dropped.end, kWholeFile.end});
      if (step)
        step->end = std::min<std::uint64_t>(step->end, step->begin + WritableFiles::kDropBytesMax);
    });
  }
}

void CopySpace::give_back_all(Session& session) {
  if (is_empty()) return;
  files_.run_drops([this, &session] {
    std::set<pid_t> harmless;
    for (const Ino ino : inodes(std::nullopt))
      give_back(session, ino, [&] { return files_.prepare_drop(session, ino, harmless); });
  });
}

}  // namespace pmfuse
