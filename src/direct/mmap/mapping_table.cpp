// The table's books, and making and ending mappings. mapping_changes.cpp has the other calls.
#include "direct/mmap/mapping_table.h"

#include <sys/mman.h>

#include <mutex>
#include <shared_mutex>

#include "direct/mmap/addresses.h"

namespace pmfuse::client {
namespace {

tl::unexpected<Problem> does_not_fit_there() {
  return problem(EOPNOTSUPP,
                 "devdax maps only whole units of 2 MiB, which do not fit at the fixed address");
}

}  // namespace

bool MappingTable::may_overlap(const void* address, std::size_t bytes) const {
  const std::uint64_t begin = number_of(address);
  return begin < highest_ && (begin >= lowest_ || bytes > lowest_ - begin);
}

bool MappingTable::overlaps(const void* address, std::size_t bytes) {
  const std::shared_lock guard(lock);
  return span_of(address, bytes).map([&](Span span) { return has_area_in(span); }) == true;
}

MappingTable::Areas::iterator MappingTable::first_ending_after(std::uint64_t address) {
  const auto next = areas_.upper_bound(address);
  return next != areas_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

bool MappingTable::has_area_in(Span span) {
  const auto first = first_ending_after(span.begin);
  return first != areas_.end() && first->first < span.end;
}

void MappingTable::split_at(std::uint64_t address) {
  const auto whole = first_ending_after(address);
  if (whole == areas_.end() || whole->first >= address) return;
  Area rest = whole->second;
  rest.offset += address - whole->first;
  areas_.emplace(address, std::move(rest));
  whole->second.end = address;
}

// The pages must have gone already, since a source that ends tells its daemon to look.
void MappingTable::erase(Span span) {
  split_at(span.begin);
  split_at(span.end);
  areas_.erase(areas_.lower_bound(span.begin), areas_.lower_bound(span.end));
  if (areas_.empty()) highest_ = 0;
}

void MappingTable::insert(Span span, const MapArguments& call, const Grant& grant,
                          std::shared_ptr<MappingSource> source) {
  erase(span);
  areas_.emplace(span.begin, Area{span.end, call.offset, call.protection, call.is_writable(),
                                  grant.granule_bytes, grant.kind == PoolKind::kDevDax,
                                  grant.flushes_caches, std::move(source)});
  const Span all = round_out({areas_.begin()->first, areas_.rbegin()->second.end}, kExtentBytes);
  if (grant.kind == PoolKind::kDevDax) has_devdax_ = true;
  lowest_ = all.begin;
  highest_ = all.end;
}

// What the kernel can let go of if the program is done with `span`. At each edge that is more than
// the span if a margin goes with it, and less if a granule is still needed. It may be empty.
MappingTable::Span MappingTable::granules_freed_by(Span span) {
  const Span near = round_out(span, kExtentBytes);
  Span freed = span;
  Span allowed{0, UINT64_MAX};
  for (auto next = first_ending_after(near.begin); next != areas_.end() && next->first < near.end;
       ++next) {
    const auto& [begin, area] = *next;
    const Span inside{std::max<std::uint64_t>(begin, span.begin),
                      std::min<std::uint64_t>(area.end, span.end)};
    const Span wide = round_out(inside, area.granule_bytes);
    if (inside.begin < inside.end)
      freed = {std::min(freed.begin, wide.begin), std::max(freed.end, wide.end)};
    if (begin < span.begin) {
      const std::uint64_t kept_end = std::min<std::uint64_t>(area.end, span.begin);
      allowed.begin = round_out({0, kept_end}, area.granule_bytes).end;
    }
    if (area.end > span.end) {
      const std::uint64_t kept = std::max<std::uint64_t>(begin, span.end);
      allowed.end = std::min(allowed.end, round_out({kept, kept}, area.granule_bytes).begin);
    }
  }
  return {std::max(freed.begin, allowed.begin), std::min(freed.end, allowed.end)};
}

// Makes sure that MAP_FIXED over `wide` would destroy only `span`, and would split no granule.
Outcome<> MappingTable::make_way(Span span, Span wide) {
  const Span freed = granules_freed_by(span);
  if (!covers(freed, span)) return does_not_fit_there();
  const Span before{wide.begin, freed.begin};
  if (!claim_addresses(before)) return does_not_fit_there();
  if (!claim_addresses({freed.end, wide.end})) {
    release_addresses(before);
    return does_not_fit_there();
  }
  if (covers(wide, freed)) return {};
  if (!blank_addresses(freed)) return problem(errno);
  release_addresses({freed.begin, wide.begin});
  release_addresses({wide.end, freed.end});
  erase(span);
  return {};
}

// Returns the addresses for the grant's pieces, which may then be mapped over.
Outcome<MappingTable::Span> MappingTable::place(const MapArguments& call, const Grant& grant) {
  const FileRange range = round_out(call.range(), grant.granule_bytes);
  const std::uint64_t margin = call.offset - range.begin;
  const std::uint64_t bytes = range.end - range.begin;
  const Result<Span> asked = span_of(call.address, call.bytes);
  const bool fits = asked && asked->begin % grant.granule_bytes == margin;
  const Span wide = fits ? round_out(*asked, grant.granule_bytes) : Span{};
  if ((call.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == 0) {
    if (fits && wide.begin != 0 && claim_addresses(wide)) return wide;
    // A huge page needs an address that is aligned as its offset is.
    const std::uint64_t alignment = bytes >= kExtentBytes ? kExtentBytes : kPageBytes;
    return find_addresses(bytes, alignment, range.begin % alignment).map_error(plain_problem);
  }
  if (!asked) return problem(ENOMEM);
  if (!fits) return does_not_fit_there();
  if ((call.flags & MAP_FIXED_NOREPLACE) == 0)
    return make_way(*asked, wide).map([&] { return wide; });
  if (!claim_addresses(wide)) return problem(errno);
  return wide;
}

Outcome<void*> MappingTable::map_locked(const MapArguments& call, Grant grant,
                                        std::shared_ptr<MappingSource> source) {
  const Span wide = PMFUSE_TRY(place(call, grant));
  const std::uint64_t begin = wide.begin + call.offset % grant.granule_bytes;
  const Span span{begin, begin + pages_for(call.bytes) * kPageBytes};
  const Result<> mapped = map_pieces(wide.begin, grant, call.protection, call.flags);
  grant.pool = Descriptor();  // From here on the pages alone keep the token locked.
  if (!mapped) {
    release_addresses(wide);
    erase(span);
    return problem(mapped.error());
  }
  insert(span, call, grant, std::move(source));
  return address_of(begin);
}

Outcome<void*> MappingTable::map(const MapArguments& call, Grant grant,
                                 std::shared_ptr<MappingSource> source) {
  const std::scoped_lock guard(lock);
  return map_locked(call, std::move(grant), std::move(source));
}

Result<void*> MappingTable::replace_locked(Span span, absl::FunctionRef<void*()> call) {
  if (!make_way(span, span)) return refuse(EINVAL);
  void* const mapped = call();
  if (mapped == MAP_FAILED) return refuse(errno);
  erase(span);
  return mapped;
}

Result<void*> MappingTable::replace(void* address, std::size_t bytes,
                                    absl::FunctionRef<void*()> call) {
  const std::scoped_lock guard(lock);
  return replace_locked(PMFUSE_TRY(span_of(address, bytes)), call);
}

Result<> MappingTable::unmap_locked(Span span) {
  if (!release_addresses(granules_freed_by(span))) return refuse(errno);
  erase(span);
  return {};
}

Result<> MappingTable::unmap(void* address, std::size_t bytes) {
  if (bytes == 0) return refuse(EINVAL);
  const std::scoped_lock guard(lock);
  return unmap_locked(PMFUSE_TRY(span_of(address, bytes)));
}

}  // namespace pmfuse::client
