#include "verify/fsck/checking/home_state.h"

#include <algorithm>

#include "core/persist/intent.h"
#include "format/checksum.h"
#include "verify/fsck/checking/faults.h"
#include "verify/fsck/reading/correction.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kQuotaExtentsMax = kPoolBytesMax / kExtentBytes;
constexpr std::uint64_t kCofferFeatures =
    static_cast<std::uint64_t>(Feature::kChecksums) | static_cast<std::uint64_t>(Feature::kClones);

bool is_carried_out(const Pool& pool, const PmCommitWord& word) {
  if (word.offset() % 8 != 0 || word.offset() + bytes_of(word) > pool.size_bytes()) {
    return false;
  }
  if (word.link_count() == 0) return read_word(pool, word.offset()) == word.value;
  for (std::uint64_t i = 0; i < word.link_count(); ++i) {
    const std::uint64_t stored = read_word(pool, word.offset() + i * sizeof(PmLink));
    if (stored != seal(Pointer(word.value).in_run(i).bits())) return false;
  }
  return true;
}

}  // namespace

HomeState::HomeState(const CofferScope& scope) : errors(scope.bad_intents) {
  const Pool& pool = scope.pool;
  const CofferId id = scope.id;
  const auto report = [&](const Fault& fault, Offset offset) {
    const Fault& cause = pool.medium().is_lost(offset, 8) ? fault::kUnreadable : fault;
    errors.push_back(cause.at(offset, scope.name()));
  };
  const auto correct = [&](const Fault& fault, Offset offset, std::uint64_t value) {
    report(fault, offset);
    corrections[offset] = seal(value);
    return value;
  };
  const auto read_state = [&](Offset offset, std::uint64_t value_max, std::uint64_t safe_value) {
    const std::uint64_t word = read_word(pool, offset);
    if (is_sealed(word) && (word & kValueMask) <= value_max) return word & kValueMask;
    return correct(fault::kStateWord, offset, safe_value);
  };
  // Nothing else in the pool tells what the user chose.
  const auto read_setting = [&](Offset offset, std::uint64_t value_max, const Fault& if_lost,
                                std::uint64_t safe_value) {
    const std::uint64_t word = read_word(pool, offset);
    const std::optional<std::uint64_t> value =
        correct_word(word, [&](std::uint64_t candidate) { return candidate <= value_max; });
    if (!value || *value > value_max) return correct(if_lost, offset, safe_value);
    return is_sealed(word) ? *value : correct(fault::kHeaderByte, offset, *value);
  };

  // Any epoch will do, since a repair clears every stale latest word before the next mount.
  epoch = static_cast<Epoch>(read_state(epoch_at(id), kEpochMax, 1));
  unclean_since =
      static_cast<Epoch>(read_state(unclean_since_at(id), kEpochMax, std::max<Epoch>(epoch, 1)));
  if (read_state(damaged_mark_at(id), 1, 1) != 0 && !corrections.contains(damaged_mark_at(id)) &&
      scope.bad_intents.empty()) {
    report(fault::kMarked, damaged_mark_at(id));
  }
  // A feature too many does no harm, so a coffer that has lost this word gets all of the pool's.
  const std::uint64_t possible = pool.superblock().incompatible_features & kCofferFeatures;
  features = read_setting(features_at(id), kCofferFeatures, fault::kFeatures, possible);
  if ((features & ~possible) != 0)
    features = correct(fault::kFeatures, features_at(id), features & possible);
  quota_extents = read_setting(quota_at(id), kQuotaExtentsMax, fault::kQuota, 0);
  // Sync keeps every promise that any mode made. The root coffer's mode is seldom changed.
  const CofferMode safe_mode = scope.is_root() ? CofferMode::kAsync : CofferMode::kSync;
  mode = static_cast<CofferMode>(read_setting(
      mode_at(id), static_cast<std::uint64_t>(CofferMode::kDirect),
      scope.is_root() ? fault::kRootMode : fault::kMode, static_cast<std::uint64_t>(safe_mode)));

  const std::uint64_t link = read_word(pool, gate_link_at(id));
  if (const std::optional<Offset> gate = scope.gate ? scope.gate : recover_gate(pool, id); !gate) {
    report(fault::kGateLink, gate_link_at(id));
  } else if (link != seal(*gate)) {
    correct(fault::kGateLink, gate_link_at(id), *gate);
  }

  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot) {
    const std::uint64_t header = read_word(pool, intent_at(id, slot));
    if ((header & 0xff) <= PmIntent::kCommitted && header >> 8 <= PmIntent::kWordsMax) continue;
    report(fault::kIntent, intent_at(id, slot));
    corrections[intent_at(id, slot)] = PmIntent::kIdle;
  }
}

bool HomeState::is_unclean_epoch(Epoch stored) const {
  if (is_clean()) return false;
  if (unclean_since <= epoch) return unclean_since <= stored && stored <= epoch;
  return unclean_since <= stored || stored <= epoch;  // The epoch has wrapped.
}

std::optional<std::uint64_t> read_generation_limit(const Pool& pool) {
  const std::uint64_t word = read_word(pool, generation_limit_at());
  const std::uint64_t limit = word & kValueMask;
  // mkfs gave the root generation 1.
  if (!is_sealed(word) || limit < 2 || limit > kGenerationEnd) return std::nullopt;
  return limit;
}

std::vector<Finding> replay_intents(const CofferScope& scope, bool may_write) {
  const Pool& pool = scope.pool;
  std::vector<Finding> errors;
  while (errors.size() <= kIntentSlotCount) {
    try {
      recover_intents(pool, scope.id, /*read_only=*/!may_write);
      break;
    } catch (const Damage& damage) {
      if (pool.medium().is_lost(damage.offset, root_inode_at(0) - intent_at(0, 0))) {
        errors.push_back(fault::kUnreadable.at(damage.offset, scope.name()));
        break;
      }
      if (damage.offset < intent_at(scope.id, 0) || damage.offset >= scope.root()) throw;
      errors.push_back(fault::kIntent.at(damage.offset, scope.name()));
      if (!may_write) break;
      // Half an operation may have cut files off. Once the slot is empty, only the damage mark
      // keeps a mount from reclaiming those files as leaks, so the mark is made durable first.
      pool.medium().store(damaged_mark_at(scope.id), seal(1));
      pool.medium().flush(FlushSite::kRepair, damaged_mark_at(scope.id), 8);
      if (!pool.medium().fence(FenceSite::kRepair))
        throw Damage{0, "a store could not be made durable"};
      // The next try flushes every slot's header.
      pool.medium().store(damage.offset, PmIntent::kIdle);
    }
  }
  return errors;
}

std::vector<Finding> unfinished_intents(const CofferScope& scope) {
  const Pool& pool = scope.pool;
  std::vector<Finding> errors;
  for (std::uint64_t slot = 0; slot < kIntentSlotCount; ++slot) {
    const Offset at = intent_at(scope.id, slot);
    if ((read_word(pool, at) & 0xff) != PmIntent::kCommitted) continue;
    PmIntent intent;
    pool.medium().read(&intent, at, sizeof intent);
    const auto words =
        std::span(intent.words).first(std::min(intent.header >> 8, PmIntent::kWordsMax));
    const auto is_done = [&](const PmCommitWord& word) { return is_carried_out(pool, word); };
    if (intent.checksum != intent_checksum(words) || std::ranges::all_of(words, is_done)) continue;
    errors.push_back(fault::kUnfinishedIntent.at(at, scope.name()));
  }
  return errors;
}

}  // namespace pmfuse
