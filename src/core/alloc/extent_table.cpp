#include "core/alloc/extent_table.h"

namespace pmfuse {
namespace {

// Bounds the time for which a search for a row of free extents holds the lock.
constexpr std::ptrdiff_t kSearchedExtentsMax = 4096;

}  // namespace

ExtentTable::ExtentTable(const Pool& pool) : pool_(pool), owners_(pool.extent_limit()) {
  const CofferId root = pool.root_coffer();
  for (std::uint64_t extent = pool.extent_count(); extent-- > 0;) {
    if (pool.table().is_pool_extent(extent)) {
      owners_[extent] = kPoolExtent;
      continue;
    }
    const std::uint64_t word = load_word(extent);
    if (word == seal(kFreeExtent) && extent != root) {
      owners_[extent].store(kFreeExtent, std::memory_order_relaxed);
      if (!pool.medium().is_lost(extent * kExtentBytes, kPageBytes)) free_.push_back(extent);
      continue;
    }
    std::uint64_t owner = extent == root ? root : word & kValueMask;
    const bool is_whole = word == seal(owner) && names_whole_extent(owner) &&
                          pool.fits_whole_extent(extent * kExtentBytes, 0) &&
                          is_home(owner - kWholeExtent);
    if (!is_whole && (word != seal(owner) || !is_home(owner))) {
      owner = without_map_sum(load(extent * kExtentBytes)) ^ map_word(PageKind::kMap);
      if (extent == root || !is_home(owner)) owner = root;
      accounts_[owner].damage = bad_owner_word(extent);
    }
    owners_[extent].store(owner, std::memory_order_relaxed);
    Account& account = accounts_[coffer_named_by(owner)];
    ++account.owned;
    account.whole += is_whole ? 1 : 0;
  }
}

// Zero, which is neither sealed nor a map's first word, where the medium cannot be read.
std::uint64_t ExtentTable::load(Offset offset) const {
  return pool_.medium().is_lost(offset, 8) ? 0 : pool_.medium().load(offset);
}

Damage ExtentTable::bad_owner_word(std::uint64_t extent) const {
  return {pool_.owner_word_at(extent), "bad word in the extent table"};
}

bool ExtentTable::is_home(std::uint64_t extent) const {
  if (extent == pool_.root_coffer()) return true;
  if (extent >= pool_.extent_count() || pool_.table().is_pool_extent(extent)) return false;
  const std::uint64_t word = load_word(extent);
  return is_sealed(word)
             ? word == seal(extent)
             : without_map_sum(load(extent * kExtentBytes)) == map_word(PageKind::kMap, extent);
}

std::vector<CofferId> ExtentTable::coffers() const {
  const LockGuard lock(lock_);
  std::vector<CofferId> ids;
  ids.reserve(accounts_.size());
  for (const auto& [id, account] : accounts_) ids.push_back(id);
  return ids;
}

std::vector<std::uint32_t> ExtentTable::extents_of(CofferId coffer) const {
  std::vector<std::uint32_t> extents;
  for (std::uint32_t extent = 0; extent < pool_.extent_count(); ++extent) {
    if (owner(extent) == coffer) extents.push_back(extent);
  }
  return extents;
}

std::optional<Damage> ExtentTable::damage_of(CofferId coffer) const {
  const LockGuard lock(lock_);
  return accounts_.at(coffer).damage;
}

ExtentTable::Balance ExtentTable::balance_of(CofferId coffer) const {
  const LockGuard lock(lock_);
  const auto found = accounts_.find(coffer);
  const Account account = found == accounts_.end() ? Account{} : found->second;
  Balance balance{account.owned, account.quota, free_.size(), free_.size()};
  balance.whole = account.whole;
  if (account.quota != 0) {
    balance.obtainable =
        std::min(balance.obtainable, account.quota - std::min(account.quota, account.owned));
  }
  const bool has_backup_superblock = !free_.empty() && balance.obtainable == free_.size() &&
                                     free_.front() == pool_.extent_count() - 1;
  balance.obtainable_pages =
      balance.obtainable * (kPagesPerExtent - 1) - (has_backup_superblock ? 1 : 0);
  return balance;
}

void ExtentTable::set_quota(CofferId coffer, std::uint64_t extents) {
  const LockGuard lock(lock_);
  accounts_.at(coffer).quota = extents;
}

std::optional<std::uint32_t> ExtentTable::take(CofferId coffer) {
  const LockGuard lock(lock_);
  const Account& account = accounts_.at(coffer);
  drop_lost_extents();
  if (free_.empty() || (account.quota != 0 && account.owned >= account.quota)) return std::nullopt;
  return take_locked(coffer);
}

std::optional<CofferId> ExtentTable::take_home() {
  const LockGuard lock(lock_);
  drop_lost_extents();
  if (free_.empty()) return std::nullopt;
  return take_locked(free_.back());
}

std::optional<std::uint32_t> ExtentTable::take_whole(CofferId coffer, std::uint32_t previous,
                                                     std::uint64_t wanted) {
  const LockGuard lock(lock_);
  Account& account = accounts_.at(coffer);
  if (account.quota != 0 && account.owned >= account.quota) return std::nullopt;
  const auto is_fit = [&](std::uint32_t extent) {
    return pool_.fits_whole_extent(extent * kExtentBytes, 0) &&
           !pool_.medium().is_lost(extent * kExtentBytes, kExtentBytes);
  };
  auto best = std::lower_bound(free_.rbegin(), free_.rend(), previous + 1);
  if (best == free_.rend() || *best != previous + 1 || !is_fit(*best)) {
    std::uint64_t longest = 0;
    for (auto first = free_.rbegin();
         first != free_.rend() && longest < wanted &&
         (longest == 0 || first - free_.rbegin() < kSearchedExtentsMax);) {
      std::uint64_t count = 0;
      auto next = first;
      for (; count < wanted && next != free_.rend() && *next == *first + count && is_fit(*next);
           ++next) {
        ++count;
      }
      if (count > longest) std::tie(best, longest) = std::pair(first, count);
      first = count != 0 ? next : next + 1;
    }
    if (longest == 0) return std::nullopt;
  }
  const std::uint32_t extent = *best;
  free_.erase(std::next(best).base());
  ++account.owned;
  ++account.whole;
  owners_[extent].store(coffer + kWholeExtent, std::memory_order_release);
  return extent;
}

// An extent whose map cannot be written would fail the round that claims it.
void ExtentTable::drop_lost_extents() {
  while (!free_.empty() && !pool_.medium().probe(free_.back() * kExtentBytes, kPageBytes))
    free_.pop_back();
}

std::uint32_t ExtentTable::take_locked(CofferId coffer) {
  const std::uint32_t extent = free_.back();
  free_.pop_back();
  ++accounts_[coffer].owned;
  owners_[extent].store(coffer, std::memory_order_release);
  return extent;
}

bool ExtentTable::claim(CofferId coffer, std::span<const std::uint32_t> extents) {
  Medium& medium = pool_.medium();
  // The map is whatever the extent last held, so it must be empty before the extent is owned.
  for (const std::uint32_t extent : extents) {
    const Offset map = extent * kExtentBytes;
    medium.zero(map, kPageBytes);
    medium.store(map, map_word(PageKind::kMap, coffer));
    medium.flush(FlushSite::kExtentMap, map, kPageBytes);
  }
  return medium.fence(FenceSite::kExtentMap) && store_owner(coffer, extents);
}

bool ExtentTable::store_owner(CofferId owner, std::span<const std::uint32_t> extents) {
  Medium& medium = pool_.medium();
  // Commit point. A crash after it leaves the coffer an empty extent.
  for (const std::uint32_t extent : extents) {
    medium.store(pool_.owner_word_at(extent), seal(owner));
    medium.flush(FlushSite::kExtentOwner, pool_.owner_word_at(extent), 8);
  }
  // Other threads will build on the claim, and their fences do not cover our flush.
  return medium.fence(FenceSite::kExtentOwner);
}

bool ExtentTable::release(std::span<const std::uint32_t> extents) {
  if (extents.empty()) return true;
  Medium& medium = pool_.medium();
  for (const std::uint32_t extent : extents) {
    medium.store(pool_.owner_word_at(extent), seal(kFreeExtent));  // Commit point.
    medium.flush(FlushSite::kFreeExtent, pool_.owner_word_at(extent), 8);
  }
  // Without this fence, the next owner's map could land while the table still names the last.
  if (!medium.fence(FenceSite::kFreeExtent)) return false;
  make_free(extents);
  return true;
}

bool ExtentTable::release_coffer(CofferId coffer) {
  // The home goes last: until then, a crash leaves a coffer that the next mount will find.
  std::vector<std::uint32_t> others = extents_of(coffer);
  std::erase(others, coffer);
  return release(others) && release({&coffer, 1});
}

void ExtentTable::reread(CofferId coffer) {
  std::vector<std::uint32_t> freed;
  std::uint64_t whole = 0;
  std::optional<Damage> damage;
  for (const std::uint32_t extent : extents_of(coffer)) {
    const std::uint64_t word = load_word(extent);
    if (word == seal(kFreeExtent) && extent != pool_.root_coffer()) {
      freed.push_back(extent);
    } else if (word == seal(coffer + kWholeExtent) || word == seal(coffer)) {
      // A repair may have found that an extent with a damaged word is of the other kind.
      owners_[extent] = word & kValueMask;
      whole += is_whole(extent) ? 1 : 0;
    } else {
      damage = bad_owner_word(extent);
    }
  }
  make_free(freed);
  const LockGuard lock(lock_);
  // A coffer that was never claimed has no account by now.
  if (const auto account = accounts_.find(coffer); account != accounts_.end()) {
    account->second.damage = damage;
    account->second.whole = whole;
  }
}

void ExtentTable::add_extents(std::uint64_t first) {
  // The list is begun without the lock, for which calls would wait.
  std::vector<std::uint32_t> free;
  free.reserve(pool_.extent_count());
  for (std::uint64_t extent = pool_.extent_count(); extent-- > first;) {
    const bool is_free = !pool_.table().is_pool_extent(extent);
    owners_[extent].store(is_free ? kFreeExtent : kPoolExtent, std::memory_order_relaxed);
    if (is_free && !pool_.medium().is_lost(extent * kExtentBytes, kPageBytes))
      free.push_back(extent);
  }
  const LockGuard lock(lock_);
  free.insert(free.end(), free_.begin(), free_.end());
  free_.swap(free);
}

void ExtentTable::merge(CofferId from, CofferId to) {
  const std::vector<std::uint32_t> extents = extents_of(from);
  const LockGuard lock(lock_);
  for (const std::uint32_t extent : extents)
    owners_[extent] = to + (is_whole(extent) ? kWholeExtent : 0);
  accounts_.at(to).owned += accounts_.at(from).owned;
  accounts_.at(to).whole += accounts_.at(from).whole;
  accounts_.erase(from);
}

void ExtentTable::make_free(std::span<const std::uint32_t> extents) {
  const LockGuard lock(lock_);
  const auto sorted = static_cast<std::ptrdiff_t>(free_.size());
  for (const std::uint32_t extent : extents) {
    const CofferId owner = owners_[extent].exchange(kFreeExtent);
    const auto account = accounts_.find(coffer_named_by(owner));
    account->second.whole -= names_whole_extent(owner) ? 1 : 0;
    if (--account->second.owned == 0) accounts_.erase(account);
    if (!pool_.medium().is_lost(extent * kExtentBytes, kPageBytes)) free_.push_back(extent);
  }
  std::sort(free_.begin() + sorted, free_.end(), std::greater());
  std::inplace_merge(free_.begin(), free_.begin() + sorted, free_.end(), std::greater());
}

}  // namespace pmfuse
