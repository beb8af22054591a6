#include "crashcheck/images.h"

#include <algorithm>

#include <fmt/core.h>

#include "crashcheck/dice.h"
#include "crashcheck/observe.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::size_t kRunsShownMax = 24;

// A fate for each dirty line.
class Image {
 public:
  explicit Image(const CacheModel& caches) {
    for (const auto& [offset, line] : caches.dirty_lines()) {
      if (lines_.empty() || lines_.back().offset / kPageBytes != offset / kPageBytes)
        page_starts_.push_back(lines_.size());
      if (!line.flushes.empty()) flushed_.push_back(lines_.size());
      lines_.push_back({offset, &line});
    }
  }

  // How many images there are, or some number above `limit`.
  std::uint64_t count(std::uint64_t limit) const {
    std::uint64_t product = 1;
    for (const Entry& entry : lines_) {
      product *= entry.line->fate_count();
      if (product > limit) break;
    }
    return product;
  }

  void choose(std::uint64_t number) {
    for (Entry& entry : lines_) {
      entry.fate = entry.line->fate(number % entry.line->fate_count());
      number /= entry.line->fate_count();
    }
  }

  // Most faults of order show when one line alone is late or early, and a fair coin for each line
  // seldom gives that. So the samples take turns among several shapes.
  void sample(std::uint64_t turn, Dice& dice) {
    enum Shape { kOneLost, kCoin, kOneKept, kOneTorn, kAllTorn, kAllKept, kAllLost, kCount };
    const auto shape = static_cast<Shape>(turn % kCount);
    for (Entry& entry : lines_) {
      const bool kept = shape == kCoin ? dice.one_in(2) : shape != kOneKept && shape != kAllLost;
      entry.fate = {kept ? entry.line->stores.size() : 0};
      if (shape == kAllTorn) tear(entry, dice);
    }
    Entry& one = pick(dice);
    if (shape == kOneLost) one.fate = {dice.below(one.line->stores.size())};
    if (shape == kOneKept) one.fate = {1 + dice.below(one.line->stores.size())};
    if (shape == kOneTorn) tear(one, dice);
  }

  void write_to(RewindableMedium& medium) const {
    for (const Entry& entry : lines_) {
      if (entry.fate.stores != 0) medium.set_line(entry.offset, entry.line->after(entry.fate));
    }
  }

  std::string describe() const {
    std::string text = fmt::format("Of {} dirty lines:", lines_.size());
    std::size_t runs = 0;
    for (std::size_t i = 0; i < lines_.size() && runs < kRunsShownMax; ++runs) {
      const std::size_t first = i;
      const std::string fate = describe(lines_[i]);
      for (++i; i < lines_.size() && lines_[i].offset == lines_[i - 1].offset + kLineBytes &&
                describe(lines_[i]) == fate;) {
        ++i;
      }
      text +=
          fmt::format("\n  {:#x}{} {}", lines_[first].offset,
                      i - first > 1 ? fmt::format(" and the next {}", i - first - 1) : "", fate);
    }
    return runs == kRunsShownMax ? text + "\n  ..." : text;
  }

 private:
  struct Entry {
    Offset offset;
    const DirtyLine* line;
    DirtyLine::Fate fate;
  };

  static void tear(Entry& entry, Dice& dice) {
    entry.fate = {dice.below(entry.line->stores.size() + 1),
                  static_cast<std::uint8_t>(dice.one_in(2) ? dice.roll() : 0xff)};
  }

  // Favours the lines that wait for a fence, and keeps a page of data from outweighing the rest.
  Entry& pick(Dice& dice) {
    if (!flushed_.empty() && dice.one_in(2)) return lines_[dice.pick(flushed_)];
    const std::size_t page = dice.below(page_starts_.size());
    const std::size_t end = page + 1 < page_starts_.size() ? page_starts_[page + 1] : lines_.size();
    return lines_[page_starts_[page] + dice.below(end - page_starts_[page])];
  }

  static std::string describe(const Entry& entry) {
    const auto& [stores, words] = entry.fate;
    const std::string_view flushed = entry.line->flushes.empty() ? "" : " (flushed, not fenced)";
    if (stores == 0) return fmt::format("lost{}", flushed);
    const bool torn = (entry.line->stores[stores - 1].words & ~words) != 0;
    if (!torn && stores == entry.line->stores.size()) return fmt::format("kept{}", flushed);
    return fmt::format("kept up to store {} of {}{}{}", stores, entry.line->stores.size(),
                       torn ? ", which is torn" : "", flushed);
  }

  std::vector<Entry> lines_;
  std::vector<std::size_t> page_starts_;
  std::vector<std::size_t> flushed_;
};

}  // namespace

Outcome<> for_each_image(RewindableMedium& medium, const CacheModel& caches, ImageBudget budget,
                         std::uint64_t seed, absl::FunctionRef<Outcome<>()> check) {
  const RewindableMedium::Checkpoint durable = medium.save();
  Image image(caches);
  const std::uint64_t count = image.count(budget.few);
  const bool take_all = count <= budget.few;
  Dice dice(seed);
  const std::uint64_t first_turn = dice.below(1000);
  for (std::uint64_t i = 0; i < (take_all ? count : budget.samples); ++i) {
    if (take_all) {
      image.choose(i);
    } else {
      image.sample(first_turn + i, dice);
    }
    image.write_to(medium);
    PMFUSE_TRY(within(check(), [&] { return image.describe(); }));
    medium.rewind(durable);
  }
  return {};
}

std::string describe_point(const Trace& trace, std::size_t event) {
  if (event == trace.size()) return "afterwards";
  const MediumEvent& next = trace.event(event);
  if (next.kind == MediumEvent::kFence) {
    return fmt::format("before the {} fence (event {})", name_of(std::get<FenceSite>(next.site)),
                       event);
  }
  if (next.kind == MediumEvent::kFlush) {
    return fmt::format("before the {} flush of {:#x} (event {})",
                       name_of(std::get<FlushSite>(next.site)), next.offset, event);
  }
  return fmt::format("before the store to {:#x} (event {})", next.offset, event);
}

}  // namespace pmfuse::crashcheck
