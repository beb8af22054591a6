#include "core/persist/intent.h"

#include <vector>

#include "base/bits.h"
#include "base/check.h"
#include "core/persist/health.h"
#include "format/checksum.h"

namespace pmfuse {
namespace {

constexpr Offset kWordsOffset = offsetof(PmIntent, words);

constexpr std::uint64_t header_word(PmIntent::State state, std::uint64_t count) {
  return count << 8 | state;
}

void retire_slot(Medium& medium, Offset slot) {
  medium.store(slot, PmIntent::kIdle);
  medium.flush(FlushSite::kRetire, slot, 8);
}

struct SlotImage {
  Offset offset;
  bool is_committed;
  std::vector<PmCommitWord> words;
};

// The slots that are not idle. A committed one that was torn comes back with no words.
std::vector<SlotImage> read_slots(const Pool& pool, CofferId coffer, std::uint32_t chosen) {
  const Medium& medium = pool.medium();
  pool.check_readable(intent_at(coffer, 0), kIntentSlotCount * sizeof(PmIntent));
  std::vector<SlotImage> slots;
  for (std::uint64_t index = 0; index < kIntentSlotCount; ++index) {
    const Offset offset = intent_at(coffer, index);
    const std::uint64_t header =
        (chosen >> index & 1) != 0 ? medium.load(offset) : std::uint64_t{PmIntent::kIdle};
    if (header == PmIntent::kIdle) continue;
    SlotImage& slot =
        slots.emplace_back(SlotImage{offset, (header & 0xff) == PmIntent::kCommitted});
    slot.words.resize(std::min(header >> 8, PmIntent::kWordsMax));
    if (!slot.words.empty())
      medium.read(slot.words.data(), offset + kWordsOffset, std::span(slot.words).size_bytes());
    if (slot.is_committed &&
        intent_checksum(slot.words) != medium.load(offset + offsetof(PmIntent, checksum)))
      slot.words.clear();
  }
  return slots;
}

void check_commit_word(const Pool& pool, const PmCommitWord& word, Offset slot) {
  const bool is_link = word.link_count() != 0;
  const bool fits = pool.can_hold(word.offset(), is_link ? sizeof(PmLink) : kInodeBytes) &&
                    word.offset() % sizeof(PmTreeNode) + bytes_of(word) <= sizeof(PmTreeNode) &&
                    (!is_link || word.value < pool.size_bytes());
  const bool is_setting =
      word.target == quota_at(extent_of(slot)) || word.target == mode_at(extent_of(slot));
  if (!fits && !is_setting && !pool.is_link_of_child(word)) throw Damage{slot, "bad intent"};
  pool.check_readable(word.offset(), bytes_of(word));
}

void fence_or_throw(Medium& medium, FenceSite site) {
  if (!medium.fence(site)) throw Damage(kMediumFailed);
}

// The crash may have lost the store to a link's latest word. The link then holds a latest word of
// some old epoch, which was harmless only while it equalled the durable word. So replay clears it.
void replay(Medium& medium, const PmCommitWord& word) {
  for (std::uint64_t i = 0; i < word.link_count(); ++i) {
    medium.store(latest_word_at(word.offset() + i * sizeof(PmLink)), 0);
  }
  store_commit_word(medium, word);
}

void replay_privately(const Pool& pool, const SlotImage& slot) {
  for (const PmCommitWord& word : slot.words) {
    if (!pool.medium().make_private(word.offset()))
      throw Damage{slot.offset, "no memory to recover in"};
    replay(pool.medium(), word);
  }
}

// Makes durable what a killed process left in the slots, and what their notes point to.
void inherit(const Pool& pool, CofferId coffer, std::uint32_t chosen,
             const std::vector<SlotImage>& slots) {
  Medium& medium = pool.medium();
  const std::uint64_t pool_bytes = pool.size_bytes();
  // An idle slot may still be committed on the medium, and would be replayed over later work.
  for_each_bit(
      chosen, [&](int index) { medium.flush(FlushSite::kInherited, intent_at(coffer, index), 8); });
  for (const SlotImage& slot : slots) {
    if (slot.is_committed) {
      medium.flush(FlushSite::kInherited, slot.offset,
                   kWordsOffset + std::span(slot.words).size_bytes());
      continue;
    }
    // After a power cut a note is junk, and flushing junk is harmless.
    for (const auto& [offset, bytes] : slot.words) {
      const bool plausible =
          bytes <= kExtentBytes && offset < pool_bytes && bytes <= pool_bytes - offset;
      if (plausible && !medium.is_lost(offset, bytes))
        medium.flush(FlushSite::kInherited, offset, bytes);
    }
  }
  fence_or_throw(medium, FenceSite::kInherited);
}

}  // namespace

void Intent::note(std::span<const PmCommitWord> ranges) {
  PMFUSE_CHECK(ranges.size() <= PmIntent::kWordsMax);
  medium_.copy(offset_ + kWordsOffset, ranges.data(), ranges.size_bytes());
  medium_.store(offset_, header_word(PmIntent::kNoted, ranges.size()));
}

void Intent::log(std::span<const PmCommitWord> words) {
  PMFUSE_CHECK(words.size() <= PmIntent::kWordsMax);
  medium_.copy(offset_ + kWordsOffset, words.data(), words.size_bytes());
  medium_.store(offset_ + offsetof(PmIntent, checksum), intent_checksum(words));
  medium_.store(offset_, header_word(PmIntent::kCommitted, words.size()));
  medium_.flush(FlushSite::kIntent, offset_, kWordsOffset + words.size_bytes());
}

void Intent::retire() { retire_slot(medium_, offset_); }

void store_commit_word(Medium& medium, const PmCommitWord& word) {
  if (word.link_count() == 0) medium.store(word.offset(), word.value);
  for (std::uint64_t i = 0; i < word.link_count(); ++i) {
    medium.store(word.offset() + i * sizeof(PmLink), seal(Pointer(word.value).in_run(i).bits()));
  }
}

void recover_intents(const Pool& pool, CofferId coffer, bool read_only, std::uint32_t chosen) {
  Medium& medium = pool.medium();
  std::vector<SlotImage> slots = read_slots(pool, coffer, chosen);
  if (!read_only) inherit(pool, coffer, chosen, slots);
  std::erase_if(slots, [](const SlotImage& slot) { return !slot.is_committed; });
  for (const SlotImage& slot : slots) {
    for (const PmCommitWord& word : slot.words) check_commit_word(pool, word, slot.offset);
  }
  if (read_only) {
    for (const SlotImage& slot : slots) replay_privately(pool, slot);
    return;
  }
  if (slots.empty()) return;

  // No two committed slots touch the same inode, so their order does not matter.
  for (const SlotImage& slot : slots) {
    for (const PmCommitWord& word : slot.words) {
      replay(medium, word);
      medium.flush(FlushSite::kCommitWord, word.offset(), bytes_of(word));
    }
  }
  fence_or_throw(medium, FenceSite::kCommit);
  for (const SlotImage& slot : slots) retire_slot(medium, slot.offset);
  fence_or_throw(medium, FenceSite::kRetire);
}

}  // namespace pmfuse
