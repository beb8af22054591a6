// The pivot pool of Staged Lookup: a few hot directories, each with the path that leads to it and
// all the directories on that path, so that a walk can begin at any of them.
//
// The pool is sorted, and each pivot knows how much of its path it shares with the one before. So a
// search reads the wanted path once, however many pivots there are.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "client/held.h"
#include "client/permissions.h"

namespace pmfuse::client {

struct Directory {
  Held inode;
  Rights rights;
};

struct Pivot {
  struct Step {
    Directory directory;
    std::size_t end;  // How much of the path leads here, slashes included.
  };

  // Walks as far along `path` as plain names lead, and as the caller may search.
  static Pivot build(Engine& engine, const Credentials& caller, Ino start, std::string path);
  bool is_whole() const { return !steps.empty() && steps.back().end == path.size(); }

  Ino start;
  std::string path;         // Relative. Empty, or ends with a slash.
  std::vector<Step> steps;  // The first is `start`.
  std::size_t overlap = 0;  // The bytes of `path` that the previous pivot of that start shares.
};

class PivotPool {
 public:
  PivotPool() = default;
  explicit PivotPool(std::vector<Pivot> pivots);

  // The deepest directory on the way along `path`, or null.
  const Pivot::Step* nearest(Ino start, std::string_view path) const;
  // Voids the directory, and all below it.
  void void_from(Ino directory);
  std::vector<Pivot> take_all() { return std::exchange(*this, {}).pivots_; }

 private:
  static constexpr std::size_t kFilterBits = 1021;  // A prime, since inode numbers have strides.

  std::vector<Pivot> pivots_;
  std::bitset<kFilterBits> may_hold_;  // Most changes concern no pivot.
};

// Takes the first name off `path`, with the slashes after it.
inline std::string_view take_name(std::string_view& path) {
  std::size_t end = 0;
  while (end < path.size() && path[end] != '/') ++end;
  const std::string_view name(path.data(), end);
  while (end < path.size() && path[end] == '/') ++end;
  path.remove_prefix(end);
  return name;
}

}  // namespace pmfuse::client
