// Which files programs have mapped, as the process that runs the volume knows it.
//
// A grant is one mapping's right to a file's pages. For each, the program opens the pool anew,
// locks the byte that the grant's token names, maps the pages and closes the pool. The kernel then
// keeps that lock for exactly as long as any of those pages is mapped, in that process or in a
// child, and however they end. So nobody has to report an end, and to settle a file is to look for
// its locks.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/background_worker.h"
#include "media/device/mapped_medium.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {

class Handover;

class MappingGrants {
 public:
  // `on_end` runs once for each call of add(), with no lock held, when that grant has failed or
  // ended. If it was the file's last, the file has been tidied by then.
  MappingGrants(Volume& volume, MappedMedium& medium, std::function<void(Ino)> on_end);

  // Refuses if no file of this pool can be mapped.
  Outcome<> check_pool() const;
  std::uint64_t granule_bytes() const;
  std::uint64_t new_token() { return next_token_++; }

  // The program has locked the token. The caller holds the file, and has called check_mapping().
  Outcome<> add(Ino ino, std::uint64_t token, const MappingWish& wish,
                absl::FunctionRef<bool()> gives_up);
  bool contains(Ino ino) { return find(ino) != nullptr; }

  // A thread does this several times a second while there are grants. Call it first wherever a
  // mapping that has just ended would change the answer.
  void settle(Ino ino);
  void settle_all();

  // Before the volume is unmounted. Returns how many files are still mapped.
  std::size_t stop();

  void carry(Handover& handover);

 private:
  struct File {
    std::atomic<bool> is_being_prepared{false};
    std::mutex mutex;  // Held while the file is prepared or tidied. It guards the rest.
    std::vector<std::uint64_t> tokens;
    bool is_held = false;
    bool has_ended = false;  // It has left the table.
  };

  std::shared_ptr<File> find(Ino ino);
  std::vector<Ino> all();
  Result<std::shared_ptr<File>> find_or_add(Ino ino);
  bool poll();

  Volume& volume_;
  MappedMedium& medium_;
  const std::function<void(Ino)> on_end_;
  std::atomic<std::uint64_t> next_token_;
  std::atomic<bool> is_empty_{true};
  std::atomic<bool> is_stopped_{false};
  std::chrono::steady_clock::time_point next_poll_;  // The poller's.

  std::mutex mutex_;  // Guards the rest. It comes after a file's mutex.
  std::unordered_map<Ino, std::shared_ptr<File>> files_;
  std::unique_ptr<BackgroundWorker> poller_;  // From the first grant on.
  bool is_stopping_ = false;
};

}  // namespace pmfuse
