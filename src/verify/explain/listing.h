// A tree on one line, such as "a (5000 bytes from step 2), d/, d/b". Each step writes a pattern of
// its own, so the bytes of a file tell which steps they came from.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "verify/crashcheck/oracle/tree.h"

namespace pmfuse::explain {

struct SizeRange {
  std::uint64_t least;
  std::uint64_t most;
};

class Lister {
 public:
  using Described = std::map<crashcheck::FileId, std::string>;

  // Takes the latest tree after each step, in order, and step 0 first.
  void learn(std::size_t step, const crashcheck::Tree& latest);

  // `described` has what describe() has already said of some of the files.
  std::string list(const crashcheck::Tree& tree, const Described& described = {}) const;
  // What follows a file's name: only what differs from a new, empty file. With `sizes`, it stands
  // for all the prefixes of the file that have such a size.
  std::string describe(const crashcheck::File& file, std::optional<SizeRange> sizes = {}) const;
  // The last step after which the latest tree looked like `listing`, if any.
  std::size_t step_of(const std::string& listing) const;

 private:
  using Sources = std::map<int, std::uint64_t>;  // How many bytes came from each step.

  Sources sources_of(const crashcheck::File& file) const;

  std::map<int, int> step_by_phase_;
  std::set<Sources> whole_contents_;  // Any other mixture is torn.
  std::map<std::string, std::size_t> step_by_listing_;
};

}  // namespace pmfuse::explain
