// Opens a frozen coffer afresh from the medium, after a repair or for a remount. The references of
// the engine's callers stay good where their inodes survive.
#pragma once

#include <vector>

#include "volume/coffer_table.h"

namespace pmfuse {

class Reopening {
 public:
  // Notes the references. The coffer may be closed between this and finish().
  Reopening(CofferTable& table, CofferEntry& entry);
  // Drops the old coffer without a store, and opens the new one.
  void finish();

 private:
  CofferTable& table_;
  CofferEntry& entry_;
  std::vector<HeldInode> held_;
};

}  // namespace pmfuse
