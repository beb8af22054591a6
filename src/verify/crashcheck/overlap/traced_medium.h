// The medium on which overlapping calls run. It records a trace, and lets the thread be stopped
// after each event. A SimulatedMedium cannot do that, since it holds a mutex while it reports one.
#pragma once

#include <algorithm>

#include "media/simulated/cache_model.h"

namespace pmfuse::crashcheck {

// Puts the bytes back as they were, when it is destroyed.
class Undo {
 public:
  explicit Undo(std::span<std::byte> bytes) : bytes_(bytes), before_(bytes.begin(), bytes.end()) {}
  ~Undo() { std::ranges::copy(before_, bytes_.begin()); }
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;

 private:
  const std::span<std::byte> bytes_;
  const std::vector<std::byte> before_;
};

class TracedMedium final : public Medium {
 public:
  // Borrows the bytes of `pool`, and leaves them as it found them. `report` is given each event
  // that is not at the site `dropped`, and must fill in the thread.
  TracedMedium(SimulatedMedium& pool, Site dropped, std::function<void(MediumEvent)> report)
      : Medium(pool.raw_bytes().data(), pool.size_bytes(), {.traced = true}),
        undo_(pool.raw_bytes()),
        dropped_(dropped),
        report_(std::move(report)) {}

  std::span<std::byte> raw_bytes() { return {base(), size_bytes()}; }
  bool make_private(Offset /*offset*/) override { return false; }

 private:
  void on_store(Offset offset, std::size_t bytes) override {
    if (bytes != 0) report_({MediumEvent::kStore, {}, 0, offset, bytes});
  }
  std::uint64_t do_flush(FlushSite site, Offset offset, std::size_t bytes) override {
    if (dropped_ != Site(site)) report_({MediumEvent::kFlush, site, 0, offset, bytes});
    return lines_in(offset, bytes);
  }
  void do_stream(FlushSite site, Offset offset, const void* from, std::size_t bytes) override {
    from == nullptr ? zero(offset, bytes) : copy(offset, from, bytes);
    do_flush(site, offset, bytes);
  }
  void do_fence(FenceSite site) override {
    if (dropped_ != Site(site)) report_({MediumEvent::kFence, site, 0});
  }

  const Undo undo_;
  const Site dropped_;
  const std::function<void(MediumEvent)> report_;
};

}  // namespace pmfuse::crashcheck
