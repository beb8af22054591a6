#include "verify/explain/allowed.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace pmfuse::explain {
namespace {

using crashcheck::File;
using crashcheck::FileId;
using crashcheck::History;

// These bound the work where many steps change nothing that a listing shows.
constexpr std::size_t kHistoryCutsMax = 1024;
constexpr std::size_t kFileFatesMax = 200;

// The pending steps that a tree shows.
struct Survivors {
  std::set<std::size_t> whole;
  std::set<std::size_t> in_part;

  void add(const Survivors& more) {
    whole.insert(more.whole.begin(), more.whole.end());
    in_part.insert(more.in_part.begin(), more.in_part.end());
  }
};

// Such as "step 2" or "steps 2, 4 to 7".
std::string word_steps(const std::set<std::size_t>& steps) {
  std::vector<std::string> runs;
  for (auto at = steps.begin(); at != steps.end();) {
    std::size_t length = 1;
    while (steps.contains(*at + length)) ++length;
    if (length < 3) length = 1;
    runs.push_back(length == 1 ? std::to_string(*at)
                               : fmt::format("{} to {}", *at, *at + length - 1));
    at = steps.lower_bound(*at + length);
  }
  return fmt::format("step{} {}", steps.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

std::string word_survivors(const Survivors& survivors) {
  const auto& [whole, in_part] = survivors;
  std::vector<std::string> parts;
  if (!whole.empty()) parts.push_back(word_steps(whole));
  if (!in_part.empty()) parts.push_back("part of " + word_steps(in_part));
  if (parts.empty()) return "if no pending step survives";
  const bool is_plural = parts.size() > 1 || whole.size() > 1;
  return fmt::format("if {} survive{}", fmt::join(parts, " and "), is_plural ? "" : "s");
}

// What a file may hold at one of its versions, since later writes may have arrived early or in
// part.
struct FileFate {
  File file;
  std::optional<SizeRange> sizes;  // Of a write that has made the file longer, but has not ended.
  Survivors survivors;
};

class AllowedFinder {
 public:
  AllowedFinder(const History& history, const Lister& lister)
      : history_(history), lister_(lister), promised_(history.empty_cut()) {
    for (const History::HistoryStep& step : history.steps()) {
      if (step.promised == History::kNever) {
        pending_.push_back(&step);
      } else {
        raise_to(promised_, step);
      }
    }
  }

  Allowed find() && {
    if (add_every_tree()) return std::move(allowed_);
    // Every cut is a union of these, so they still describe them all.
    allowed_ = {.is_complete = false};
    add(lister_.list(tree_at(promised_)), {});
    for (const History::HistoryStep* step : pending_) {
      History::Cut cut = promised_;
      raise_to(cut, *step);
      add(lister_.list(tree_at(cut)), survivors_in(cut));
    }
    return std::move(allowed_);
  }

 private:
  // What a listing says of a file, with the first way to get there.
  using Descriptions = std::vector<std::pair<std::string, Survivors>>;

  void raise_to(History::Cut& cut, const History::HistoryStep& step) const {
    for (const auto& [file, version] : step.versions) history_.raise(cut, file, version);
  }

  // Each function that returns a bool returns false if there are too many trees.

  bool add_every_tree() {
    std::vector<History::Cut> cuts = {promised_};
    for (const History::HistoryStep* step : pending_) {
      for (std::size_t i = 0, count = cuts.size(); i < count; ++i) {
        const auto is_next = [&](const auto& made) {
          return cuts[i][made.first] + 1 == made.second;
        };
        if (!std::ranges::all_of(step->versions, is_next)) continue;
        History::Cut longer = cuts[i];
        raise_to(longer, *step);
        cuts.push_back(std::move(longer));
      }
      if (cuts.size() > kHistoryCutsMax) return false;
    }
    return std::ranges::all_of(cuts, [&](const History::Cut& cut) { return add_trees_at(cut); });
  }

  bool add_trees_at(const History::Cut& cut) {
    const crashcheck::Tree tree = tree_at(cut);
    std::vector<std::pair<Lister::Described, Survivors>> choices = {{{}, survivors_in(cut)}};
    for (const auto& [id, file] : tree.files) {
      if (id == tree.root) continue;
      const History::FileIndex index = *history_.index_of(id);
      const Descriptions& descriptions = describe(index, cut[index]);
      if (descriptions.empty() || choices.size() * descriptions.size() > kAllowedTreesMax)
        return false;
      const auto so_far = std::exchange(choices, {});
      for (const auto& [facts, survivors] : descriptions) {
        for (const auto& choice : so_far) {
          choices.push_back(choice);
          choices.back().first[id] = facts;
          choices.back().second.add(survivors);
        }
      }
    }
    for (const auto& [described, survivors] : choices)
      add(lister_.list(tree, described), survivors);
    return allowed_.trees.size() <= kAllowedTreesMax;
  }

  void add(std::string tree, const Survivors& survivors) {
    if (std::ranges::count(allowed_.trees, tree, &AllowedTree::tree) == 0)
      allowed_.trees.push_back({std::move(tree), word_survivors(survivors)});
  }

  Survivors survivors_in(const History::Cut& cut) const {
    Survivors survivors;
    for (const History::HistoryStep* step : pending_) {
      const auto& [file, version] = step->versions[0];
      if (cut[file] >= version) survivors.whole.insert(step->moment);
    }
    return survivors;
  }

  // Only the files that have a name.
  crashcheck::Tree tree_at(const History::Cut& cut) const {
    crashcheck::Tree tree{history_.root()};
    for (std::vector<FileId> to_add = {tree.root}; !to_add.empty();) {
      const FileId id = to_add.back();
      to_add.pop_back();
      const History::FileIndex index = *history_.index_of(id);
      const File& file = tree.files[id] = history_.versions(index)[cut[index]].file;
      for (const auto& [name, child] : file.entries) to_add.push_back(child);
    }
    return tree;
  }

  // Empty if there are too many.
  const Descriptions& describe(History::FileIndex index, std::size_t version) {
    const auto [known, is_new] = descriptions_.try_emplace({index, version});
    Descriptions& descriptions = known->second;
    if (!is_new) return descriptions;
    for (const FileFate& fate : fates_of(history_.versions(index).subspan(version))) {
      std::string facts = lister_.describe(fate.file, fate.sizes);
      if (std::ranges::count(descriptions, facts, &Descriptions::value_type::first) == 0)
        descriptions.emplace_back(std::move(facts), fate.survivors);
    }
    return descriptions;
  }

  // The fates of the first of `versions`, or none if there are too many.
  std::vector<FileFate> fates_of(std::span<const History::Version> versions) const {
    std::vector<FileFate> fates = {{versions[0].file}};
    for (std::size_t later = 1; later < versions.size(); ++later) {
      const History::HistoryStep& step = history_.steps()[versions[later].step];
      if (!step.data) continue;
      const File& before = versions[later - 1].file;
      const File& after = versions[later].file;
      if (later == 1) add_prefix(fates, before, after, step);
      for (std::size_t i = 0, count = fates.size(); i < count; ++i)
        add_overwritten(fates, fates[i], before, after, step);
      if (fates.size() > kFileFatesMax) return {};
    }
    return fates;
  }

  // An append survives as a prefix. One fate stands for all the lengths.
  static void add_prefix(std::vector<FileFate>& fates, const File& before, const File& after,
                         const History::HistoryStep& step) {
    const std::uint64_t least = std::max(before.size_bytes + 1, step.data->least_new_size);
    if (least >= after.size_bytes) return;
    FileFate prefix{after, SizeRange{least, after.size_bytes - 1}, {.in_part = {step.moment}}};
    if (step.data->begin < before.size_bytes)
      take_bytes(prefix.file, before, step.data->begin, before.size_bytes);
    fates.push_back(std::move(prefix));
  }

  // An overwrite may arrive before earlier operations, whole or torn at any word. A listing does
  // not say where a file is torn, so one word stands for all the ways. Each step takes another
  // word, so as not to hide the last step's.
  static void add_overwritten(std::vector<FileFate>& fates, FileFate fate, const File& before,
                              const File& after, const History::HistoryStep& step) {
    const std::uint64_t begin = step.data->begin;
    const std::uint64_t end = std::min({step.data->end, before.size_bytes, fate.file.size_bytes});
    if (begin >= end) return;
    if (const std::uint64_t words = (end - 1) / 8 - begin / 8 + 1; words > 1) {
      const std::uint64_t word = (begin / 8 + step.moment % words) * 8;
      FileFate torn = fate;
      take_bytes(torn.file, after, std::max(begin, word), std::min(end, word + 8));
      torn.survivors.in_part.insert(step.moment);
      fates.push_back(std::move(torn));
    }
    take_bytes(fate.file, after, begin, end);
    const bool is_all = end == step.data->end && before.size_bytes == after.size_bytes;
    (is_all ? fate.survivors.whole : fate.survivors.in_part).insert(step.moment);
    fates.push_back(std::move(fate));
  }

  static void take_bytes(File& file, const File& from, std::uint64_t begin, std::uint64_t end) {
    file.content.write(begin, from.content.read(begin, end - begin));
  }

  const History& history_;
  const Lister& lister_;
  History::Cut promised_;
  std::vector<const History::HistoryStep*> pending_;
  std::map<std::pair<History::FileIndex, std::size_t>, Descriptions> descriptions_;
  Allowed allowed_;
};

}  // namespace

Allowed find_allowed(const History& history, const Lister& lister) {
  return AllowedFinder(history, lister).find();
}

}  // namespace pmfuse::explain
