// msync, madvise, mprotect and mremap on direct mappings. A mapping that grows, moves or becomes
// writable is made anew from a new grant, over the same pages of the pool.
#include <fcntl.h>
#include <sys/mman.h>

#include <mutex>
#include <shared_mutex>

#include "direct/mmap/addresses.h"
#include "direct/mmap/mapping_table.h"
#include "media/device/flush_routines.h"

namespace pmfuse::client {

// Pages with no access cannot be flushed, and so are flushed before they lose it.
void MappingTable::flush(Span span, const Area& area) {
  if (!area.needs_flushes || area.protection == PROT_NONE) return;
  const FlushRoutines routines = FlushRoutines::built_in(area.flushes_caches);
  routines.flush(address_of(span.begin), span.end - span.begin);
  routines.drain();
}

Result<> MappingTable::sync(void* address, std::size_t bytes, int flags) {
  const Span span = PMFUSE_TRY(span_of(address, bytes));
  // Without MS_SYNC the kernel only checks the arguments.
  if ((flags & MS_SYNC) != 0 && (flags & MS_ASYNC) != 0) return refuse(EINVAL);
  if (::msync(address, bytes, flags & ~MS_SYNC) != 0) return refuse(errno);
  if ((flags & MS_SYNC) == 0) return {};
  const auto leave_to_kernel = [&](Span part) -> Result<> {
    if (::msync(address_of(part.begin), part.end - part.begin, flags) != 0) return refuse(errno);
    return {};
  };
  const std::shared_lock guard(lock);
  std::uint64_t done = span.begin;
  for (auto next = first_ending_after(span.begin); next != areas_.end() && next->first < span.end;
       ++next) {
    const auto& [begin, area] = *next;
    if (!area.needs_flushes) continue;
    const Span part{std::max<std::uint64_t>(begin, span.begin),
                    std::min<std::uint64_t>(area.end, span.end)};
    PMFUSE_TRY(leave_to_kernel({done, part.begin}));
    flush(part, area);
    done = part.end;
  }
  return leave_to_kernel({done, span.end});
}

Result<> MappingTable::advise(void* address, std::size_t bytes, int advice) {
  Span span = PMFUSE_TRY(span_of(address, bytes));
  const std::scoped_lock guard(lock);
  if (advice == MADV_REMOVE && has_area_in(span))
    return refuse(EOPNOTSUPP);  // It would punch the pool.
  if (const Span wide = granules_freed_by(span); has_area_in(span) && covers(wide, span)) {
    // A child of fork has each area whole, or not at all.
    split_at(span.begin);
    split_at(span.end);
    span = wide;
  }
  if (::madvise(address_of(span.begin), span.end - span.begin, advice) != 0) return refuse(errno);
  return {};
}

void MappingTable::forget_missing() {
  std::erase_if(areas_, [](const auto& one) {
    return ::msync(address_of(one.first), one.second.end - one.first, MS_ASYNC) != 0;
  });
}

// The daemon must know where a program can store, since fsync has to flush there.
Result<> MappingTable::make_writable(Span span) {
  const auto first = areas_.lower_bound(span.begin);
  const auto last = areas_.lower_bound(span.end);
  if (std::any_of(first, last, [](const auto& one) { return !one.second.source->may_write; }))
    return refuse(EACCES);
  for (auto next = first; next != last; ++next) {
    auto& [begin, area] = *next;
    if (area.is_granted_writable) continue;
    const Outcome<Grant> grant =
        area.source->grant({area.offset, area.offset + (area.end - begin)}, /*is_writable=*/true);
    if (!grant) return refuse(EACCES);
    PMFUSE_TRY(map_pieces(begin - begin % area.granule_bytes, *grant, area.protection, 0));
    area.is_granted_writable = true;
  }
  return {};
}

Result<> MappingTable::protect(void* address, std::size_t bytes, int protection, int key) {
  const Span span = PMFUSE_TRY(span_of(address, bytes));
  if (bytes == 0) return {};
  const std::scoped_lock guard(lock);
  if (has_area_in(span) && (protection & PROT_EXEC) != 0) return refuse(EACCES);
  const Span wide = granules_freed_by(span);
  if (!covers(wide, span)) {
    // Part of a granule can only keep the protection that it has.
    const bool is_same = area_covering(span).map(&Area::protection) == protection && key < 0;
    return is_same ? Result<>() : refuse(EINVAL);
  }
  split_at(span.begin);
  split_at(span.end);
  if ((protection & PROT_WRITE) != 0) PMFUSE_TRY(make_writable(span));
  const auto first = areas_.lower_bound(span.begin);
  const auto last = areas_.lower_bound(span.end);
  for (auto next = first; next != last && protection == PROT_NONE; ++next)
    flush({next->first, next->second.end}, next->second);
  if (::pkey_mprotect(address_of(wide.begin), wide.end - wide.begin, protection, key) != 0)
    return refuse(errno);
  for (auto next = first; next != last; ++next) next->second.protection = protection;
  return {};
}

// The span as one area, if it is one range of one file with one protection.
Result<MappingTable::Area> MappingTable::area_covering(Span span) {
  auto next = first_ending_after(span.begin);
  if (next == areas_.end() || next->first > span.begin) return refuse(EFAULT);
  Area whole = next->second;
  whole.offset += span.begin - next->first;
  while (whole.end < span.end) {
    const bool follows = ++next != areas_.end() && next->first == whole.end &&
                         next->second.source == whole.source &&
                         next->second.offset == whole.offset + (whole.end - span.begin) &&
                         next->second.protection == whole.protection;
    if (!follows) return refuse(EFAULT);
    whole.end = next->second.end;
  }
  return whole;
}

// True if the span can reach to `new_end`. The new granules are then claimed.
bool MappingTable::claim_growth(Span span, std::uint64_t new_end, std::uint64_t granule_bytes) {
  const Span added{round_out(span, granule_bytes).end, round_out({0, new_end}, granule_bytes).end};
  return !has_area_in({span.end, added.end}) && claim_addresses(added);
}

Result<void*> MappingTable::remap(void* address, std::size_t bytes, std::size_t new_bytes,
                                  int flags, void* new_address) {
  const Span span = PMFUSE_TRY(span_of(address, bytes));
  const bool is_fixed = (flags & MREMAP_FIXED) != 0;
  const bool keeps_old = bytes == 0 || (flags & MREMAP_DONTUNMAP) != 0;
  const bool may_move = (flags & MREMAP_MAYMOVE) != 0;
  const Span target = PMFUSE_TRY(span_of(is_fixed ? new_address : address, new_bytes));
  if (new_bytes == 0 || (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ||
      (!may_move && flags != 0) || (is_fixed && overlap(span, target)) ||
      ((flags & MREMAP_DONTUNMAP) != 0 && pages_for(bytes) != pages_for(new_bytes))) {
    return refuse(EINVAL);
  }
  const std::scoped_lock guard(lock);
  const Span old{span.begin, std::max<std::uint64_t>(span.end, span.begin + kPageBytes)};
  if (!has_area_in(old)) {
    const auto call = [&] { return ::mremap(address, bytes, new_bytes, flags, new_address); };
    if (is_fixed) return replace_locked(target, call);
    void* const moved = call();
    return moved != MAP_FAILED ? Result<void*>(moved) : refuse(errno);
  }
  const bool must_move = is_fixed || keeps_old;
  if (!must_move && target.end <= span.end) {
    if (target.end < span.end) PMFUSE_TRY(unmap_locked({target.end, span.end}));
    return address;
  }
  const Area area = PMFUSE_TRY(area_covering(old));
  MapArguments call{new_address, new_bytes, area.protection, is_fixed ? MAP_FIXED : 0, area.offset};
  if (!is_fixed) call.address = nullptr;
  if (!call.check(O_RDWR)) return refuse(ENOMEM);
  Outcome<Grant> grant = area.source->grant(call.range(), call.is_writable());
  if (!grant) {
    const int error = grant.error().error;
    return refuse(error == ENOSPC || error == EDQUOT ? error : ENOMEM);
  }
  if (!must_move && claim_growth(span, target.end, area.granule_bytes)) {
    const Span wide = round_out(target, area.granule_bytes);
    if (!map_pieces(wide.begin, *grant, area.protection, 0)) {
      release_addresses({round_out(span, area.granule_bytes).end, wide.end});
      return refuse(ENOMEM);
    }
    insert(target, call, *grant, area.source);
    return address;
  }
  if (!may_move) return refuse(ENOMEM);
  const Outcome<void*> moved = map_locked(call, *std::move(grant), area.source);
  if (!moved) return refuse(moved.error().error == EOPNOTSUPP ? EINVAL : ENOMEM);
  if (!keeps_old) std::ignore = unmap_locked(span);
  return *moved;
}

}  // namespace pmfuse::client
