// What a power cut could leave. Nothing is predicted: the crash checker builds images from the
// dirty lines, and each is checked by fsck, mounted, read, and judged by the oracle.
#pragma once

#include "crashcheck/images.h"
#include "explain/atlas.h"
#include "explain/caches.h"
#include "explain/listing.h"

namespace pmfuse::explain {

class PowerCuts {
 public:
  PowerCuts(Caches& caches, const Atlas& atlas, const Lister& lister,
            crashcheck::ImageBudget budget)
      : caches_(caches), atlas_(atlas), lister_(lister), budget_(budget) {}

  // Cuts the power now. Until start_afresh(), what was found before counts as found again: between
  // two fences the images only grow in number, and a sample may miss one that it met earlier.
  PowerCut cut(const crashcheck::Contract& contract);
  // For after a fence, and for another contract.
  void start_afresh();

 private:
  const Aftermath& examine(const crashcheck::Contract& contract);
  Aftermath mount_image(const crashcheck::Contract& contract);
  std::string find_witness(const crashcheck::Contract& contract, const Aftermath& fault);

  Caches& caches_;
  const Atlas& atlas_;
  const Lister& lister_;
  const crashcheck::ImageBudget budget_;
  std::map<std::uint64_t, Aftermath> by_image_;  // By a hash of all its bytes.
  std::vector<Aftermath> found_;
};

}  // namespace pmfuse::explain
