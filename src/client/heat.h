// Which directories deserve to be pivots: a heat count for each one that walks have reached in this
// period, and the set of the hottest, which are the next period's candidates.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "client/held.h"

namespace pmfuse::client {

class Heat {
 public:
  struct Candidate {
    Held start;
    std::string path;
    std::size_t counter;
  };

  // A walk has reached `directory` by `path` from `start`.
  void count(Engine& engine, Ino start, std::string_view path, Ino directory) {
    const std::uint64_t key =
        (directory + (start << 24) + (std::uint64_t{path.size()} << 52)) * 0x9e3779b97f4a7c15ULL;
    const std::size_t index = key >> (64 - kCounterBits);
    const auto tag = static_cast<std::uint16_t>(key >> (48 - kCounterBits));
    Counter& counter = counters_[index];
    if (counter.tag == tag) {
      if (++counter.heat > bar_ && !counter.is_candidate) nominate(engine, start, path, index);
    } else if (!counter.is_candidate) {
      // Directories that share a counter wear each other down, and the hotter one ends up with it.
      counter = counter.heat > 1
                    ? Counter{counter.tag, static_cast<std::uint16_t>(counter.heat - 1)}
                    : Counter{tag, 1};
    }
  }

  // Ends the period: all counts return to zero.
  std::vector<Candidate> take_candidates();

 private:
  static constexpr int kCounterBits = 10;
  static constexpr std::size_t kCandidatesMax = 16;
  // How much hotter than the coolest candidate a directory must be to take its place, so that two
  // do not take turns.
  static constexpr unsigned kMargin = 8;

  struct Counter {
    std::uint16_t tag;
    std::uint16_t heat : 15;
    std::uint16_t is_candidate : 1;
  };

  void nominate(Engine& engine, Ino start, std::string_view path, std::size_t counter);

  unsigned bar_ = kMargin;  // No directory that is this cool can become a candidate.
  std::vector<Candidate> candidates_;
  std::array<Counter, 1 << kCounterBits> counters_{};
};

}  // namespace pmfuse::client
