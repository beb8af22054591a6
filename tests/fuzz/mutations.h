// Turns a fuzzer's bytes into damage. Nearly all of a pool is data or free space, and a random
// change to the rest fails the first checksum that it meets. So each mutation picks a live object,
// and may seal its change again to reach the code behind the checks.
#pragma once

#include <span>
#include <vector>

#include "fsck/sample_pool.h"

namespace pmfuse {

// Any eight bytes are a valid mutation.
struct Mutation {
  std::uint8_t action;  // The top bit asks for resealing.
  std::uint8_t family;  // Of objects, so that the rare kinds are hit as often as the common ones.
  std::uint8_t member;
  std::uint8_t word;
  std::uint32_t value;
};

class Mutator {
 public:
  enum Family {
    kSuperblocks,
    kStateWords,
    kIntents,
    kMapWords,
    kFiles,
    kDirectories,
    kGates,
    kEntries,
    kNodesAndValues,
    kData,
    kFamilyCount
  };

  explicit Mutator(Sample sample);

  void apply(const Mutation& mutation, SimulatedMedium& medium) const;
  // True if the mutation changes nothing but the content of a page of data.
  static bool aims_at_data(const Mutation& mutation) {
    return mutation.family % kFamilyCount == kData;
  }

 private:
  struct Object {
    Offset offset;
    std::uint64_t bytes;
    Offset index = 0;  // Of an entry.
  };

  void add_home(const Pool& pool, CofferId coffer);
  void add_objects_in(const Pool& pool, Offset page);
  const Object& pick(std::uint8_t family, std::uint8_t member) const;
  void reseal(Family family, const Object& object, Offset word, Medium& medium) const;

  std::array<std::vector<Object>, kFamilyCount> families_;
  std::uint64_t hash_seed_;
};

}  // namespace pmfuse
