#include "explain/cuts.h"

#include <fmt/format.h>

#include "check/fsck.h"
#include "crashcheck/inspect.h"

namespace pmfuse::explain {
namespace {

// One missing fence can spoil a pool in hundreds of ways.
constexpr int kFaultsMax = 6;
constexpr int kFaultsPerTreeMax = 3;

bool has_room_for(const std::vector<Aftermath>& found, const Aftermath& fault) {
  int faults = 0;
  int with_its_tree = 0;
  for (const Aftermath& old : found) {
    faults += old.is_broken() ? 1 : 0;
    with_its_tree += old.is_broken() && old.tree == fault.tree ? 1 : 0;
  }
  return faults < kFaultsMax && with_its_tree < kFaultsPerTreeMax;
}

std::uint64_t count_images(const CacheModel& model, std::uint64_t limit) {
  std::uint64_t count = 1;
  for (const auto& [offset, line] : model.dirty_lines())
    count = std::min(count * line.fate_count(), limit + 1);
  return count;
}

}  // namespace

PowerCut PowerCuts::cut(const crashcheck::Contract& contract) {
  const CacheModel& model = caches_.model();
  std::set<std::uint64_t> images;
  std::ignore = crashcheck::for_each_image(
      caches_.durable_to_change(), model, budget_, model.digest(), [&]() -> Outcome<> {
        images.insert(caches_.durable_to_change().save().content_hash);
        Aftermath now = examine(contract);
        const auto known =
            std::ranges::find_if(found_, [&](const Aftermath& old) { return old.is_like(now); });
        if (known != found_.end()) {
          known->leaked_bytes = std::max(known->leaked_bytes, now.leaked_bytes);
        } else if (!now.is_broken()) {
          found_.push_back(now);
        } else if (has_room_for(found_, now)) {
          now.witness = find_witness(contract, now);
          found_.push_back(now);
        }
        return {};
      });
  std::ranges::sort(found_, {}, [&](const Aftermath& aftermath) {
    return std::tuple(aftermath.is_broken(), lister_.step_of(aftermath.tree), aftermath.tree,
                      aftermath.fault);
  });
  return {found_, images.size(), count_images(model, budget_.few) <= budget_.few};
}

void PowerCuts::start_afresh() {
  by_image_.clear();
  found_.clear();
}

const Aftermath& PowerCuts::examine(const crashcheck::Contract& contract) {
  const auto [known, is_new] =
      by_image_.try_emplace(caches_.durable_to_change().save().content_hash);
  if (is_new) known->second = mount_image(contract);
  return known->second;
}

Aftermath PowerCuts::mount_image(const crashcheck::Contract& contract) {
  RewindableMedium& image = caches_.durable_to_change();
  const Outcome<FsckReport> report = fsck(image);
  image.discard_private();
  const Outcome<crashcheck::Tree> tree = crashcheck::observe_read_only(image);

  Aftermath aftermath{tree ? lister_.list(*tree) : "a pool that gives I/O errors"};
  if (!report) {
    aftermath.fault = "fsck: " + printable(report.error().message);
  } else if (!report->errors.empty()) {
    const Finding& first = report->errors[0];
    aftermath.fault = fmt::format("fsck: {}{}{}", printable(first.path),
                                  first.path.empty() ? "" : ": ", first.what);
  } else if (!tree) {
    aftermath.fault = printable(tree.error().message);
  } else if (!contract.judge(*tree)) {
    aftermath.fault = "fsck finds nothing wrong, but the contract does not allow this";
  } else {
    aftermath.leaked_bytes = report->reclaimable_bytes;
  }
  return aftermath;
}

// Gives the lost lines back, a structure at a time, as long as the fault stays. Those that cannot
// be given back are what causes it. The image is left changed.
std::string PowerCuts::find_witness(const crashcheck::Contract& contract, const Aftermath& fault) {
  RewindableMedium& image = caches_.durable_to_change();
  std::map<std::string, std::map<Offset, Line>> lost;
  for (const auto& [offset, line] : caches_.model().dirty_lines()) {
    if (image.line_at(offset) != line.stores.back().after)
      lost[atlas_.name_of(offset, kLineBytes)][offset] = line.stores.back().after;
  }
  std::vector<std::string> needed;
  for (const auto& [name, lines] : lost) {
    const RewindableMedium::Checkpoint before = image.save();
    for (const auto& [offset, line] : lines) image.set_line(offset, line);
    const Aftermath& now = examine(contract);
    if (now.is_like(fault)) continue;
    image.rewind(before);
    needed.push_back(name);
  }
  if (needed.empty()) return "every dirty line reaches the medium";
  return fmt::format("stores to {} are lost, and the rest reach the medium",
                     fmt::join(needed, " and "));
}

}  // namespace pmfuse::explain
