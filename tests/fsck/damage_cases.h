// The ways in which the tests damage the clean sample, and what each may cost.
#pragma once

#include <functional>
#include <ostream>

#include "fsck/sample_pool.h"
#include "verify/fsck/checking/faults.h"

namespace pmfuse {

// Finds things in a pristine copy of the sample, so that one damage case does not hide the next.
class Corrupter : public ObjectFinder {
 public:
  Corrupter(Medium& pristine, Medium& damaged) : ObjectFinder(pristine), damaged_(damaged) {}

  void store(Offset offset, std::uint64_t word) { damaged_.store(offset, word); }
  void flip(Offset offset, int bit) { store(offset, damaged_.load(offset) ^ 1ULL << bit); }
  void zero(Offset offset, std::size_t bytes) { damaged_.zero(offset, bytes); }
  void scribble(Offset offset, std::size_t bytes);
  // The changes below leave every checksum valid.
  void point(Offset link, Pointer pointer);
  void change(std::string_view path, const std::function<void(PmAttributes&)>& edit);
  void change_gate(std::string_view path, const std::function<void(PmAttributes&)>& edit);
  void retag(Offset link, unsigned tag) { point(link, Pointer(target_of(link).offset(), tag)); }
  // The new name must fit the entry's slot, and the directory have no other entry.
  void rename(std::string_view path, std::string_view name);

 private:
  void change_inode(Offset inode, const std::function<void(PmAttributes&)>& edit);

  Medium& damaged_;
};

struct DamageCase {
  std::string name;
  std::function<void(Corrupter&)> apply;
  const Fault* fault;  // A fault that fsck must report,
  std::string path;    // and where.
  // The paths that may differ after a repair. All else must be as it was. A path that ends with a
  // slash stands for a whole subtree, unless it is the root.
  std::vector<std::string> may_differ;
  // The files whose data must still be somewhere in the pool.
  std::vector<std::string> data_kept;
  Sample sample = Sample::kClean;  // The clean sample that the case is meant for.

  std::unique_ptr<SimulatedMedium> on(Sample base) const;
  friend std::ostream& operator<<(std::ostream& out, const DamageCase& damage_case) {
    return out << damage_case.name;
  }
};

std::vector<DamageCase> coffer_damage_cases();
std::vector<DamageCase> mapped_damage_cases();
std::vector<DamageCase> shared_damage_cases();
const std::vector<DamageCase>& damage_cases();  // Includes those three groups.
const DamageCase& damage_case_named(std::string_view name);

}  // namespace pmfuse
