// Making, describing, changing, checking and deleting one coffer while the others serve. Each
// change is durable on return. The calls that take an id give ESTALE if that coffer has gone.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "core/alloc/placement.h"
#include "volume/types.h"

namespace pmfuse {

class Coffer;
class CofferTable;
class Volume;

class CofferAdmin {
 public:
  explicit CofferAdmin(Volume& volume);

  // EPERM inside a direct coffer or an immutable directory, EMLINK past kCoffersMax, ENOSPC if no
  // extent can be had.
  Result<CofferId> create_coffer(Ino directory, std::string_view name, std::uint32_t mode,
                                 const Creator& creator, const CofferSettings& settings);
  // EBUSY while anyone has a reference in the coffer or is attached, ECHILD if it holds another
  // coffer, and unless forced, ENOTEMPTY. EPERM if chattr protects its name or any of its files.
  // They are visited only for that, and only in a pool that has used chattr. A snapshot counts
  // as protected too.
  Result<> delete_coffer(Ino directory, std::string_view name, bool force);
  // EDQUOT if the coffer has more than the new quota; EINVAL for a change to or from kDirect.
  Result<> set_coffer(CofferId id, const CofferSettings& settings);

  // The coffer of that name, even a broken one; for "." the one whose root `directory` is. EINVAL
  // if that is no coffer.
  Result<CofferId> find_coffer(Ino directory, std::string_view name);
  Result<CofferInfo> describe_coffer(CofferId id);
  // The same, for a caller that is in the coffer. With a null `coffer` it is called broken.
  CofferInfo describe_entered(CofferId id, Coffer* coffer);
  std::vector<CofferInfo> list_coffers();
  // From the pool's root, which is "/". Unless it `may_wait`, it gives EAGAIN for a frozen coffer
  // on the way, and EBUSY for a locked directory. With `top`, the path starts at that directory,
  // and ENOENT says that the coffer is not below it.
  Result<std::string> path_of_coffer(CofferId id, bool may_wait = true, Ino top = kRootIno);
  // The inodes of a coffer that somebody has a reference to.
  std::vector<Ino> held_inodes(CofferId id);

  // Runs `work`, such as a check, while calls in that coffer wait. If `work` returns true it has
  // made changes, and the coffer is opened afresh: references stay good where their inodes survive.
  // Direct clients wait too, and one that is stopped in mid-call gives EBUSY.
  Result<> hold_coffer(CofferId id, bool may_change,
                       absl::FunctionRef<bool(const HeldCoffer&)> work);

  Result<Occupancy> occupancy(CofferId id);
  // Packs the coffer's data into as few extents as it can, and gives the rest back to the pool. It
  // stops once `extents_max` have gone back.
  Result<Compaction> compact(CofferId id, std::uint64_t extents_max = UINT64_MAX);

 private:
  Volume& volume_;
  CofferTable& table_;
};

}  // namespace pmfuse
