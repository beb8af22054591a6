// Space set aside for copies of one file's shared pages (core/fs/clone.h), on behalf of a cache
// that may come to write them. The file itself does not change, and so keeps its sharing.
//
// The pages are reserved in a file with no name, their holder, at the same offsets. So they count
// against the quota, no allocator can take them, and after a crash reclaim frees them with it.
//
// One thread at a time may use this. Ranges are of whole pages.
#pragma once

#include "core/fs/call.h"
#include "volume/range_set.h"

namespace pmfuse {

class Handover;
class Volume;

class StandbyPages {
 public:
  // The caller holds the file until release_all().
  StandbyPages(Volume& volume, Ino file) : volume_(volume), file_(file) {}

  const RangeSet& ranges() const { return ranges_; }

  // After a failure, part of the range may have them.
  Result<> set_aside(FileRange range);
  // Moves what the file shares in the range to the standby pages, which are at no time free.
  // Writing there then needs no space.
  Result<> use(FileRange range);
  // These two need no space. What the first fails to free goes with the second.
  void release(FileRange range);
  void release_all();

  void carry(Handover& handover);

 private:
  Result<> in_call(absl::FunctionRef<Result<>(Call&)> work);
  Pin pin_holder(Call& call) const;
  Result<Pin> make_holder(Call& call);

  Volume& volume_;
  const Ino file_;
  Ino holder_ = 0;
  std::uint64_t generation_ = 0;
  RangeSet ranges_;
};

}  // namespace pmfuse
