// What a user can choose about a mount.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <string_view>

#include "base/affinity.h"
#include "base/cpu.h"
#include "format/words.h"

namespace pmfuse {

// How the persister keeps dependent updates in order. persist/round.h explains both.
enum class CommitMode {
  kOrdered,  // With a fence between them, as SoupFS does.
  kBatched,  // By logging the commit words of a whole round in one intent.
};

inline constexpr std::array kCommitModes = {CommitMode::kOrdered, CommitMode::kBatched};

constexpr std::string_view name_of(CommitMode mode) {
  return mode == CommitMode::kOrdered ? "ordered" : "batched";
}

constexpr std::optional<CommitMode> commit_mode_named(std::string_view name) {
  for (const CommitMode mode : kCommitModes) {
    if (name == name_of(mode)) return mode;
  }
  return std::nullopt;
}

enum class AtimeMode { kRelative, kNever, kStrict };

// Files that are soon deleted or rewritten, and files that are written once and kept.
inline constexpr std::string_view kHotExtensions =
    "log:tmp:temp:swp:lock:pid:o:obj:pyc:wal:journal:db-wal:db-journal:sqlite-wal:sqlite-journal";
inline constexpr std::string_view kColdExtensions =
    "jpg:jpeg:png:gif:webp:heic:mp3:m4a:flac:ogg:wav:mp4:mkv:mov:avi:webm:pdf:"
    "zip:gz:tgz:bz2:xz:zst:7z:iso:deb:rpm:apk:jar:whl:so:pack";

struct MountOptions {
  bool read_only = false;
  // Persist each operation before it returns, on its own thread.
  bool sync = false;
  // Keeps the persister's threads and backlog ready even so, since a remount may turn `sync` off.
  bool sync_may_end = false;
  CommitMode commit = CommitMode::kBatched;
  // With no thread, records wait for an fsync, a sync or a full backlog.
  unsigned persisters = 1;
  // The persisters take these lists in turn. Each runs on the CPUs of its list, and persists their
  // records. With none they run anywhere. The lists must outlive the mount.
  std::span<const CpuList> persister_cpus;
  std::chrono::milliseconds persist_interval{10};
  // How many operations may wait for the persister before callers do.
  unsigned backlog_records = 8192;
  // If false, each record has a round to itself, so the durable view goes through every state.
  bool shares_rounds = true;
  // For crash tests: unrelated records become durable in the reverse of the order they came in.
  bool persists_newest_first = false;
  // How many free lists and record queues to keep; 0 is one for each CPU.
  unsigned cpus = 0;
  AtimeMode atime = AtimeMode::kRelative;
  // The source of timestamps; null is the system's coarse clock, as in the kernel.
  Time (*clock)() = nullptr;
  // True if nothing changes the bytes that a write is given until it returns. Otherwise they are
  // copied first, lest a checksum be of other bytes than the pool gets.
  bool has_stable_buffers = false;

  // If false, one head serves metadata and all data.
  bool separate_heads = true;
  // File extensions, separated by colons. The mount copies both lists.
  std::string_view hot_extensions = kHotExtensions;
  std::string_view cold_extensions = kColdExtensions;
};

inline unsigned cpus_of(const MountOptions& options) {
  return options.cpus != 0 ? options.cpus : cpu_count();
}

}  // namespace pmfuse
