// The ways in which the tests damage the clean sample, and what each may cost.
#pragma once

#include <functional>
#include <ostream>

#include "check/faults.h"
#include "fsck/sample_pool.h"

namespace pmfuse {

// Finds things in a pristine copy of the sample, so that one injury does not hide the next.
class Vandal : public Anatomy {
 public:
  Vandal(Medium& pristine, Medium& victim) : Anatomy(pristine), victim_(victim) {}

  void store(Offset offset, std::uint64_t word) { victim_.store(offset, word); }
  void flip(Offset offset, int bit) { store(offset, victim_.load(offset) ^ 1ULL << bit); }
  void zero(Offset offset, std::size_t bytes) { victim_.zero(offset, bytes); }
  void scribble(Offset offset, std::size_t bytes);
  // These leave checks that pass.
  void point(Offset link, Pointer pointer);
  void change(std::string_view path, const std::function<void(PmAttributes&)>& edit);
  void change_gate(std::string_view path, const std::function<void(PmAttributes&)>& edit);
  // The new name must fit the entry's slot, and the directory have no other entry.
  void rename(std::string_view path, std::string_view name);

 private:
  void change_inode(Offset inode, const std::function<void(PmAttributes&)>& edit);

  Medium& victim_;
};

struct Injury {
  std::string name;
  std::function<void(Vandal&)> inflict;
  const Fault* fault;  // One of those that fsck must report,
  std::string path;    // and where.
  // The paths that may differ after a repair. All else must be as it was. One that ends with a
  // slash stands for a whole subtree, unless it is the root.
  std::vector<std::string> casualties;
  // The files whose data must still be somewhere in the pool.
  std::vector<std::string> rescued;
  Sample sample = Sample::kClean;  // The clean one that it is meant for.

  std::unique_ptr<SimulatedMedium> on(Sample victim_sample) const;
  friend std::ostream& operator<<(std::ostream& out, const Injury& injury) {
    return out << injury.name;
  }
};

std::vector<Injury> injuries_of_coffers();
const std::vector<Injury>& injuries();  // All of them.
const Injury& injury_named(std::string_view name);

}  // namespace pmfuse
