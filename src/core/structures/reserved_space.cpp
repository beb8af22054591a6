#include "core/structures/reserved_space.h"

namespace pmfuse {
namespace {

bool has_zero_at_an_end(Medium& medium, Offset page) {
  return medium.probe(page, kPageBytes) &&
         (*medium.bytes_at(page) == std::byte{0} ||
          *medium.bytes_at(page + kPageBytes - 1) == std::byte{0});
}

}  // namespace

std::uint64_t count_fully_written(const View& view, Offset inode, const PmAttributes& file,
                                  const Run& run) {
  const auto page_at = [&](std::uint64_t index) {
    return Run{index, 1, FileTree(inode).page(view, index)};
  };
  const Run next = page_at(run.index + run.count);
  // An older release has left no hints.
  if (!had_reservation(file)) return run.count - (is_reserved(next.first) ? 1 : 0);

  if (run.index != 0 && !page_at(run.index - 1).is_written()) return 0;
  const std::uint64_t inner = run.count - (next.is_written() ? 0 : 1);
  for (std::uint64_t i = 0; (file.device & kMayHaveGaps) != 0 && i < inner; ++i) {
    if (has_zero_at_an_end(view.pool().medium(), run.first.in_run(i).offset())) return i;
  }
  return inner;
}

}  // namespace pmfuse
