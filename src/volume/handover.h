// Passes a mounted volume to the next program (base/handover.h).
//
// That is neither an unmount nor a crash. Once nothing is pending, the medium has everything but
// the callers' references and what they keep alive. So the next program goes on in the same epoch,
// and needs no reclaim. The handover makes no store of its own, and a crash finds nothing new.
#pragma once

#include <list>
#include <mutex>

#include "base/handover.h"
#include "volume/coffer_table.h"
#include "volume/range_set.h"
#include "volume/volume.h"

namespace pmfuse {

// Holds back all calls, and so the background threads. No client may be in a call.
class FrozenVolume {
 public:
  explicit FrozenVolume(Volume& volume);

  // Persists what is pending, and writes the rest. Refuses if a coffer would not open again. The
  // volume can still go on afterwards.
  Outcome<> hand_over(Handover& handover);

 private:
  CofferTable& table_;
  const std::scoped_lock<std::mutex> creation_lock_;
  std::list<FreezeGuard> frozen_;
};

// Until the first call in it, the volume may be abandoned and the handover read again.
Outcome<std::unique_ptr<Volume>> take_over_volume(Handover& handover, Medium& medium,
                                                  const MountOptions& options,
                                                  const MakeCofferFactory& make_factory);

template <class Archive>
void serialize(Archive& archive, FileRange& range) {
  archive(range.begin, range.end);
}

template <class Archive>
void save(Archive& archive, const RangeSet& set) {
  archive(set.within({0, UINT64_MAX}));
}

template <class Archive>
void load(Archive& archive, RangeSet& set) {
  std::vector<FileRange> ranges;
  archive(ranges);
  for (const FileRange range : ranges) set.add(range);
}

}  // namespace pmfuse
