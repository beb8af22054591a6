// Intent slots: how several words change as one.
//
// A thread writes the words into its slot with a checksum, and fences. From then on they are
// committed: it stores them where they belong, or after a crash the next mount does. A slot holds
// commit words alone, never what they point to, and is empty again before its round ends.
//
// A slot also takes a note of stores that need no intent. A process that is killed leaves them
// visible but perhaps not durable, and its successor must flush them before it builds on them.
#pragma once

#include <span>

#include "base/locks.h"
#include "format/pool.h"

namespace pmfuse {

// Who has which slot.
class IntentSlots {
 public:
  // In a direct coffer a thread's slot comes with its seat.
  IntentSlots(Medium& medium, CofferId coffer, bool are_seats)
      : medium_(medium), coffer_(coffer), are_seats_(are_seats) {}

 private:
  friend class Intent;
  struct alignas(kLineBytes) Slot {
    Lock lock;
  };

  Medium& medium_;
  const CofferId coffer_;
  const bool are_seats_;
  std::array<Slot, kIntentSlotCount> slots_;
};

// A slot, for as long as this lives. Waits if all are taken.
class Intent {
 public:
  explicit Intent(IntentSlots& slots);
  ~Intent() {
    if (!slots_.are_seats_) slots_.slots_[index_].lock.unlock();
  }
  Intent(const Intent&) = delete;
  Intent& operator=(const Intent&) = delete;

  unsigned index() const { return index_; }

  // Each `range` is an offset and a number of bytes. Call before storing to them.
  void note(std::span<const PmCommitWord> ranges);
  // These two store and flush, and leave the fence to the caller.
  void seal(std::span<const PmCommitWord> words);
  void retire();

 private:
  Offset offset() const { return intent_at(slots_.coffer_, index_); }

  IntentSlots& slots_;
  unsigned index_;
};

constexpr PmCommitWord link_commit_word(Offset link, Pointer first, std::uint64_t count) {
  return {link | count << kValueBits, first.bits()};
}
// How many bytes from its offset a commit word changes.
constexpr std::uint64_t bytes_of(const PmCommitWord& word) {
  return word.link_count() == 0 ? 8 : word.link_count() * sizeof(PmLink);
}
void store_commit_word(Medium& medium, const PmCommitWord& word);

// Finishes what the slots show: flushes what was noted, and carries out and retires what was
// sealed. Read-only, it stores into private copies of the extents instead. It may be cut short and
// run again. Throws Damage if a sealed intent makes no sense or the medium fails. `chosen` has a
// bit for each slot to look at.
void recover_intents(const Pool& pool, CofferId coffer, bool read_only, std::uint32_t chosen = ~0U);

}  // namespace pmfuse
