#include "client/pivots.h"

#include <algorithm>
#include <cstring>
#include <tuple>

namespace pmfuse::client {
namespace {

// The length of the common prefix, which is known to be at least `from`.
std::size_t shared_bytes(std::string_view a, std::string_view b, std::size_t from) {
  const std::size_t end = std::min(a.size(), b.size());
  while (from + 8 <= end && std::memcmp(a.data() + from, b.data() + from, 8) == 0) from += 8;
  while (from < end && a[from] == b[from]) ++from;
  return from;
}

}  // namespace

Pivot Pivot::build(Engine& engine, const Credentials& caller, Ino start, std::string path) {
  Pivot pivot{start, std::move(path)};
  std::string_view rest = pivot.path;
  Ino parent = start;
  for (std::string_view name = "."; !name.empty() && name != ".."; name = take_name(rest)) {
    const Result<Stat> stat = engine.lookup(parent, name);
    if (!stat) break;
    Held inode = Held::adopt(engine, stat->ino);
    const Result<Rights> rights = rights_to(engine, caller, *stat);
    if (!rights) break;
    pivot.steps.push_back({{std::move(inode), *rights}, pivot.path.size() - rest.size()});
    if (!rights->may_search) break;
    parent = stat->ino;
  }
  return pivot;
}

PivotPool::PivotPool(std::vector<Pivot> pivots) : pivots_(std::move(pivots)) {
  std::sort(pivots_.begin(), pivots_.end(), [](const Pivot& a, const Pivot& b) {
    return std::tie(a.start, a.path) < std::tie(b.start, b.path);
  });
  const Pivot* previous = nullptr;
  for (Pivot& pivot : pivots_) {
    const bool follows = previous != nullptr && previous->start == pivot.start;
    pivot.overlap = follows ? shared_bytes(previous->path, pivot.path, 0) : 0;
    for (const Pivot::Step& step : pivot.steps)
      may_hold_.set(step.directory.inode.ino() % kFilterBits);
    previous = &pivot;
  }
}

const Pivot::Step* PivotPool::nearest(Ino start, std::string_view path) const {
  const Pivot* best = nullptr;
  std::size_t matched = 0;
  for (const Pivot& pivot : pivots_) {
    if (pivot.start != start) continue;
    // It parts from its neighbour before `path` does, and so do all that follow.
    if (pivot.overlap < matched) break;
    // It agrees with its neighbour at the byte where `path` does not.
    if (pivot.overlap > matched) continue;
    const std::size_t shared = shared_bytes(pivot.path, path, matched);
    if (best == nullptr || shared > matched) best = &pivot;
    matched = shared;
    if (matched == path.size()) break;
  }
  if (best == nullptr) return nullptr;
  for (auto step = best->steps.rbegin(); step != best->steps.rend(); ++step) {
    if (step->end <= matched) return &*step;
  }
  return nullptr;
}

void PivotPool::void_from(Ino directory) {
  if (!may_hold_[directory % kFilterBits]) return;
  for (Pivot& pivot : pivots_) {
    const auto voided = std::find_if(pivot.steps.begin(), pivot.steps.end(), [&](const auto& step) {
      return step.directory.inode.ino() == directory;
    });
    pivot.steps.erase(voided, pivot.steps.end());
  }
}

}  // namespace pmfuse::client
