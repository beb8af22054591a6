#include "client/heat.h"

#include <algorithm>

namespace pmfuse::client {

void Heat::nominate(Engine& engine, Ino start, std::string_view path, std::size_t counter) {
  if (candidates_.size() == kCandidatesMax) {
    const auto coolest = std::min_element(
        candidates_.begin(), candidates_.end(), [&](const Candidate& a, const Candidate& b) {
          return counters_[a.counter].heat < counters_[b.counter].heat;
        });
    bar_ = counters_[coolest->counter].heat + kMargin;
    if (counters_[counter].heat <= bar_) return;
    counters_[coolest->counter].is_candidate = false;
    candidates_.erase(coolest);
  }
  // The walk's caller holds `start` only until the walk ends.
  if (!engine.lookup(start, ".")) return;
  Held held = Held::adopt(engine, start);
  candidates_.push_back({std::move(held), std::string(path), counter});
  counters_[counter].is_candidate = true;
}

std::vector<Heat::Candidate> Heat::take_candidates() {
  counters_ = {};
  bar_ = kMargin;
  return std::exchange(candidates_, {});
}

}  // namespace pmfuse::client
