// Checking what has a fixed place: state words, intent slots and the extent table.
#include "check/faults.h"
#include "check/mend.h"
#include "check/survey.h"

namespace pmfuse {

PoolState::PoolState(const Pool& pool) {
  const StoredMaps maps(pool);
  const CofferId coffer = pool.root_coffer();
  const auto report = [&](const Fault& fault, Offset offset) {
    errors.push_back((pool.medium().is_lost(offset, 8) ? fault::kUnreadable : fault).at(offset));
  };
  const auto read = [&](Offset offset, std::uint64_t value_max) -> std::optional<std::uint64_t> {
    const std::uint64_t word = maps.load(offset);
    if (is_sealed(word) && (word & kValueMask) <= value_max) return word & kValueMask;
    report(fault::kStateWord, offset);
    return std::nullopt;
  };
  const auto read_or_reset = [&](Offset offset, Epoch value_max, Epoch safe_value) {
    if (const auto value = read(offset, value_max)) return static_cast<Epoch>(*value);
    corrections[offset] = seal(safe_value);
    return safe_value;
  };

  generation_limit = read(generation_limit_at(), kGenerationEnd);
  if (generation_limit && *generation_limit < 2) {  // mkfs gave the root generation 1.
    report(fault::kStateWord, generation_limit_at());
    generation_limit.reset();
  }
  // Any epoch will do, since a repair clears every stale latest word before the next mount.
  epoch = read_or_reset(coffer_at(coffer) + offsetof(PmCoffer, epoch), kEpochMax, 1);
  unclean_since = read_or_reset(unclean_since_at(coffer), kEpochMax, std::max<Epoch>(epoch, 1));
  is_marked = read_or_reset(damaged_mark_at(coffer), 1, 1) != 0;
  if (is_marked && !corrections.contains(damaged_mark_at(coffer))) {
    report(fault::kMarked, damaged_mark_at(coffer));
  }

  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot) {
    const std::uint64_t header = maps.load(intent_at(coffer, slot));
    if ((header & 0xff) <= PmIntent::kSealed && header >> 8 <= PmIntent::kWordsMax) continue;
    report(fault::kIntent, intent_at(coffer, slot));
    corrections[intent_at(coffer, slot)] = PmIntent::kIdle;
  }

  for (std::uint64_t extent = 0; extent < pool.extent_count(); ++extent) {
    const std::uint64_t word = maps.load(owner_word_at(extent));
    const bool is_possible =
        extent < coffer ? word == seal(kPoolExtent)
                        : word == seal(coffer) || (extent > coffer && word == seal(kFreeExtent));
    if (is_possible) continue;
    report(fault::kTable, owner_word_at(extent));
    break;  // One finding stands for the whole table.
  }
}

bool PoolState::is_unclean_epoch(Epoch stored) const {
  if (is_clean()) return false;
  if (unclean_since <= epoch) return unclean_since <= stored && stored <= epoch;
  return unclean_since <= stored || stored <= epoch;  // The epoch has wrapped.
}

}  // namespace pmfuse
