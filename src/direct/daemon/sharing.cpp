#include "direct/daemon/sharing.h"

#include "base/bits.h"
#include "core/alloc/maps.h"
#include "direct/daemon/shareable_coffer.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

bool is_sound_inode(const Pool& pool, Offset inode) {
  try {
    return is_allocated_inode(pool, inode);
  } catch (const Damage&) {
    return false;
  }
}

}  // namespace

void Sharing::set_coffer(ShareableCoffer* coffer) {
  const std::scoped_lock lock(coffer_mutex_);
  coffer_ = coffer;
}

bool Sharing::with_coffer(absl::FunctionRef<void(ShareableCoffer&)> use) {
  const std::shared_lock lock(coffer_mutex_);
  if (coffer_ != nullptr) use(*coffer_);
  return coffer_ != nullptr;
}

bool Sharing::is_awaiting_coffer() {
  const std::shared_lock lock(coffer_mutex_);
  return coffer_ == nullptr && block.header().is_halted && (client_count() != 0 || guests_ != 0);
}

void Sharing::note_pinned_generations() {
  block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    if (entry.is_pinned_by_a_client())
      pinned_generations_.emplace_back(inode, generation_of(pool.medium().load(inode)));
  });
}

void Sharing::cut_off_holders(const InodeEntry& entry) const {
  for (unsigned client = 1; client < kClientsMax; ++client) {
    if (entry.is_pinned_by(client)) block.header().clients[client].is_cut_off = true;
  }
}

// A client knows its open files by their numbers, and a number that is used again would lead it to
// another file.
void Sharing::forget_old_coffer(DirectoryChanges& directory_changes) {
  const std::scoped_lock lock(coffer_mutex_);  // Keeps a client's departure out.
  for (const auto& [inode, generation] : pinned_generations_) {
    if (generation_of(pool.medium().load(inode)) == generation) continue;
    cut_off_holders(block.entry(inode));
    for (unsigned client = 1; client < kClientsMax; ++client) block.entry(inode).break_pin(client);
  }
  block.for_each_entry([&](Offset inode, InodeEntry& entry) {
    if (inode == 0) return;
    entry.break_pin(0);
    entry.is_leased = false;
    ++entry.version;
    if (is_sound_inode(pool, inode)) return entry.revive();
    cut_off_holders(entry);
    entry.set_gone();
  });
  for (const std::uint32_t extent : block.listed_extents())
    block.hints()[extent] = SharedBlock::kListed;
  directory_changes.report_all();
}

void Sharing::resume(AtimeMode atime) {
  SharedHeader& header = block.header();
  pinned_generations_.clear();
  if (!with_coffer([](ShareableCoffer& /*coffer*/) {})) {
    for (ClientRecord& client : header.clients) client.is_cut_off = true;
  }
  header.atime = atime;
  ++header.change_count;
  header.is_halted = false;
}

void Sharing::note_lease(Offset inode) {
  const std::scoped_lock lock(leased_mutex_);
  ever_leased_.insert(inode);
}

std::set<Offset> Sharing::ever_leased() {
  const std::scoped_lock lock(leased_mutex_);
  return ever_leased_;
}

std::unique_ptr<Guest> Guest::admit(Volume& volume, CofferId id) {
  const Result<CofferGuard> guard = volume.coffers().try_guard(id);
  const auto sharing = guard ? static_cast<ShareableCoffer&>(**guard).sharing() : nullptr;
  return sharing ? std::make_unique<Guest>(sharing) : nullptr;
}

Result<std::unique_ptr<Client>> Client::admit(Volume& volume, CofferId id) {
  const CofferGuard guard = PMFUSE_TRY(volume.coffers().try_guard(id));
  auto& coffer = static_cast<ShareableCoffer&>(*guard);
  if (volume.options().read_only) return refuse(EROFS);
  if (!coffer.sharing()) return refuse(EINPROGRESS);
  Sharing& sharing = *coffer.sharing();
  const std::unique_lock paused = coffer.cleaner.pause();
  const unsigned number = std::countr_one(sharing.client_numbers_.load() | 1);
  if (number >= kClientsMax) return refuse(EUSERS);
  sharing.block.header().clients[number].is_cut_off = false;
  sharing.client_numbers_ |= 1ULL << number;
  return std::unique_ptr<Client>(
      new Client(coffer.sharing(), number, coffer.table.extents.cleaner_signal));
}

std::unique_ptr<Client> Client::inherit(Volume& volume, CofferId id, unsigned number) {
  const Result<CofferGuard> guard = volume.coffers().try_guard(id);
  const auto sharing = guard ? static_cast<ShareableCoffer&>(**guard).sharing() : nullptr;
  if (!sharing) return nullptr;
  sharing->client_numbers_ |= 1ULL << number;
  return std::unique_ptr<Client>(
      new Client(sharing, number, volume.coffers().extents.cleaner_signal));
}

Client::~Client() {
  if (!is_recovered_) return;
  sharing_->last_use_ = std::chrono::steady_clock::now();
  if ((sharing_->client_numbers_ &= ~(1ULL << number_)) == 0) cleaner_signal_.raise();
}

void Client::recover_client() {
  if (std::exchange(is_recovered_, true)) return;
  record().reopen_token.value = 0;
  record().writers = 0;
  record().process = 0;
  const std::shared_lock lock(sharing_->coffer_mutex_);
  // With no coffer the clients are halted or cut off, so this one was changing nothing. It may
  // have had a slot for just long enough to learn that.
  if (sharing_->coffer_ == nullptr) {
    let_go(0);
    for (CallSlot& slot : sharing_->block.header().call_slots) {
      if (slot.is_held_by(number_)) slot.release();
    }
  } else {
    recover_in(*sharing_->coffer_);
  }
}

bool Client::let_go(std::uint32_t slots) {
  bool has_orphans = false;
  sharing_->block.take_touched(number_, [&](Offset /*inode*/, InodeEntry& entry) {
    entry.break_locks(slots);
    entry.break_pin(number_);
    has_orphans |= entry.is_stray_orphan();
  });
  return has_orphans;
}

void Client::recover_in(ShareableCoffer& coffer) {
  coffer.note_clients_clones();
  const Membership& member = coffer.member();
  const std::uint32_t slots = member.slots_of(number_);
  // The client's locks keep everyone from what it was changing until that is whole, and durable.
  if (slots != 0 && !coffer.fs().health.is_read_only()) {
    try {
      Medium& medium = member.pool.medium();
      // On a paged medium an overwrite leaves no note.
      if (medium.is_paged()) medium.flush(FlushSite::kDeadClient, 0, medium.size_bytes());
      recover_intents(member.pool, coffer.id, false, slots);
    } catch (const Damage& damage) {
      coffer.fs().health.report(damage);
    }
  }
  if (let_go(slots)) coffer.reclaim().note_orphans();
  if (member.block.header().has_leaked_extent.exchange(false)) coffer.reclaim().note_leaks();
  if (slots == 0) return;
  coffer.reclaim().note_leaks();
  hint_everywhere(member.block);  // The client may have taken a hint, or not yet have left one.
  for_each_bit(slots, [&](unsigned slot) {
    CallSlot& call = member.block.header().call_slots[slot];
    call.swept_extent = 0;
    call.overwritten_file = 0;
    member.release_slot(slot);
  });
}

}  // namespace pmfuse
