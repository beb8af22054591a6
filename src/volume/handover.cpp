#include "volume/handover.h"

#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <span>
#include <thread>

#include <fmt/format.h>

#include "base/memory.h"
#include "core/alloc/maps.h"
#include "core/structures/xattrs.h"
#include "volume/carried_inode.h"
#include "volume/reclaim/recount.h"
#include "volume/scrub/scrubber.h"
#include "volume/standby_pages.h"

namespace pmfuse {

template <class Archive>
void serialize(Archive& archive, HeldInode& held) {
  archive(held.inode, held.generation, held.references);
}

// The state goes as a twin, whose layout the pool's format fixes.
template <class Archive>
void serialize(Archive& archive, CarriedInode& inode) {
  PmTwin twin{inode.state.attributes, inode.state.xattrs ? *inode.state.xattrs : PmInlineXattrs{}};
  archive(inode.held, inode.birth_time, inode.version, inode.is_linkable, inode.may_have_capability,
          cereal::binary_data(&twin, sizeof twin));
  inode.state = state_of(twin);
}

template <class Archive>
void serialize(Archive& archive, MappedFile& file) {
  archive(file.ranges, file.writable, file.spare, file.stamped_time);
}

template <class Archive>
void serialize(Archive& archive, JobStatus& job) {
  int error = job.result ? 0 : job.result.error();
  archive(job.is_running, error, job.inodes_done, job.inodes_total, job.bytes_done, job.time_taken);
  if (error != 0) job.result = refuse(error);
}

namespace {

struct HeldInodes {
  std::vector<HeldInode> named;
  std::vector<CarriedInode> nameless;
};

// Reads what a mount cannot do without, and a running coffer may never read again. If the next
// program met damage there, so would this one on the way back. Throws Damage.
void check_would_open(CofferTable& table, const FileSystem& fs) {
  const Pool& pool = fs.pool;
  const Offset root = fs.root();
  if (!pool.medium().probe(coffer_at(fs.id), root + kInodeBytes - coffer_at(fs.id)))
    throw Damage{coffer_at(fs.id), "media error"};
  if (fs.id == pool.root_coffer()) std::ignore = Generations(table.pool, 0, 1);
  std::ignore = open_coffer(pool, table.generations, /*read_only=*/true);
  const InodeState state = state_of(pool.inode(root).twin);
  if (!is_allocated_inode(pool, root) || !S_ISDIR(state.attributes.mode) ||
      state.attributes.link_count == 0) {
    throw Damage{root, "the root directory is missing"};
  }
  std::ignore = Xattrs(root).is_empty(fs.view(), state);
}

// Throws Damage.
HeldInodes list_held(Call& call) {
  HeldInodes held;
  std::vector<HeldInode> nameless;
  held.named.reserve(call.fs.inodes.size());
  call.fs.for_each_held([&](const HeldInode& one, const CachedInode& inode) {
    (inode.attributes().link_count != 0 ? held.named : nameless).push_back(one);
  });
  for (const HeldInode& one : nameless) held.nameless.push_back(pack_inode(call, one));
  return held;
}

void hold_named(CofferTable& table, CofferId id, std::span<const HeldInode> inodes) {
  constexpr std::size_t kAhead = 8;  // Reading an inode is mostly a wait for memory.
  const Medium& medium = table.pool.medium();
  Result<Call> call = table.enter(id);
  for (std::size_t i = 0; i < inodes.size(); ++i) {
    const Offset later = inodes[std::min(i + kAhead, inodes.size() - 1)].inode;
    for (Offset at = later; at < later + kInodeBytes; at += kLineBytes)
      __builtin_prefetch(medium.bytes_at(at));
    const HeldInode& one = inodes[i];
    if (!call || !hold_again(*call, one)) table.stale_references.add(one.inode, one.references);
  }
}

// This is most of the pause, so threads share it. The list is in the order of the cache's shards,
// so they seldom meet.
void hold_all(CofferTable& table, CofferId id, HeldInodes held) {
  if (Result<Call> call = table.enter(id)) {
    for (CarriedInode& inode : held.nameless) unpack_inode(call->fs, std::move(inode));
  } else {
    for (const CarriedInode& inode : held.nameless) held.named.push_back(inode.held);
  }
  constexpr std::size_t kShareMin = 256;
  const std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  const std::size_t share = std::max(kShareMin, held.named.size() / threads + 1);
  std::span<const HeldInode> rest = held.named;
  std::vector<std::future<void>> others;
  for (; rest.size() > share; rest = rest.subspan(share))
    others.push_back(std::async(hold_named, std::ref(table), id, rest.first(share)));
  hold_named(table, id, rest);
  for (std::future<void>& other : others) other.get();
}

// The coffer is null if it has turned out to be broken.
void carry_coffer(Handover& handover, Coffer* coffer, HeldInodes& held) {
  handover(held.named, held.nameless);
  ProvisionalPages unwanted;
  (coffer != nullptr ? coffer->provisional : unwanted).carry(handover);
  const bool has_given_up =
      handover.pass(coffer != nullptr && coffer->reclaim().recount().has_given_up());
  const bool was_stopped = handover.pass(coffer != nullptr && coffer->fs().health.is_stopped());
  if (coffer == nullptr) return;
  if (has_given_up) coffer->reclaim().recount().give_up();
  // A read-only mount has left no mark of it in the pool.
  if (was_stopped && !coffer->fs().health.is_stopped())
    coffer->fs().health.report({coffer_at(coffer->id), "damage was found before the restart"});
}

Outcome<> hand_over_coffer(Handover& handover, Coffer& coffer) {
  Result<Call> call = coffer.begin_call();
  // A write that was lost must not go unreported.
  if (!call || !call->fs.sync()) {
    return problem(EIO,
                   "not everything could be made durable; see the log, and 'pmfusectl health'");
  }
  try {
    const MayFail may_fail;  // To wait for memory now would be to hang the mount.
    check_would_open(coffer.table, call->fs);
    HeldInodes held = list_held(*call);
    carry_coffer(handover, &coffer, held);
  } catch (const Damage& damage) {
    call->fs.health.report(damage);
    return problem(EIO, fmt::format("coffer {} is damaged, and would not open again; run "
                                    "'pmfusectl coffer check --repair'",
                                    coffer.id));
  }
  call->fs.inodes.trim();  // Nobody would ever clear the bits that show the rest as cached.
  return {};
}

// Touching a bad page marks it again, so that it is reported, and nothing is put there.
void carry_bad_pages(Handover& handover, const Medium& medium) {
  std::vector<Offset> pages;
  const Offset end = medium.is_lost(0, medium.size_bytes()) ? medium.size_bytes() : 0;
  for (Offset extent = 0; extent < end; extent += kExtentBytes) {
    if (!medium.is_lost(extent, kExtentBytes)) continue;
    for (Offset page = extent; page < extent + kExtentBytes; page += kPageBytes) {
      if (medium.is_lost(page, kPageBytes)) pages.push_back(page);
    }
  }
  for (const Offset page : handover.pass(std::move(pages)))
    std::ignore = medium.probe(page, kPageBytes);
}

void carry_table(Handover& handover, CofferTable& table) {
  table.mapped_files.carry(handover);
  table.stale_references.carry(handover);
  handover(table.bad_checksums);
}

void carry_running(Handover& handover, RunningCoffers& coffers) {
  handover.for_keys(coffers,
                    [&](CofferId id) { handover(coffers[id].epoch, coffers[id].needs_reclaim); });
}

}  // namespace

// The order is free: only a thread that has the creation mutex waits for a second coffer.
FrozenVolume::FrozenVolume(Volume& volume)
    : table_(volume.coffers()), creation_lock_(table_.creation_mutex) {
  for (const CofferId id : table_.ids()) frozen_.emplace_back(table_, *table_.entry_of(id));
}

Outcome<> FrozenVolume::hand_over(Handover& handover) {
  RunningCoffers running;
  for (const CofferId id : table_.ids()) {
    if (Coffer* const coffer = table_.entry_of(id)->coffer.get())
      running[id] = {coffer->fs().opened.epoch, coffer->reclaim().is_pending()};
  }
  carry_bad_pages(handover, table_.pool.medium());
  carry_running(handover, running);
  carry_table(handover, table_);
  for (const auto& [id, unused] : running)
    PMFUSE_TRY(hand_over_coffer(handover, *table_.entry_of(id)->coffer));
  handover.end_section("volume");
  return {};
}

Outcome<std::unique_ptr<Volume>> take_over_volume(Handover& handover, Medium& medium,
                                                  const MountOptions& options,
                                                  const MakeCofferFactory& make_factory) {
  carry_bad_pages(handover, medium);
  RunningCoffers running;
  carry_running(handover, running);
  std::unique_ptr<Volume> volume =
      PMFUSE_TRY(Volume::mount(medium, options, make_factory, running));
  CofferTable& table = volume->coffers();
  carry_table(handover, table);
  for (const auto& [id, unused] : running) {
    const CofferEntry* const entry = table.entry_of(id);
    HeldInodes held;
    carry_coffer(handover, entry != nullptr ? entry->coffer.get() : nullptr, held);
    hold_all(table, id, std::move(held));
  }
  handover.end_section("volume");
  return volume;
}

void ProvisionalPages::carry(Handover& handover) { handover(ranges_); }

void MappedFiles::carry(Handover& handover) { handover(is_empty_, files_); }

void StaleReferences::carry(Handover& handover) { handover(is_empty_, counts_); }

// A restart must not make a damaged pool look healthy.
void Scrubber::carry(Handover& handover) {
  for (const auto& [id, job] : conversions_) earlier_conversions_[id] = *conversion_status(id);
  handover.for_keys(earlier_conversions_, [&](CofferId id) { handover(earlier_conversions_[id]); });
  handover(resolved_checksums_);

  std::optional<ScrubStatus> last = scrub_status(/*with_report=*/true);
  if (!handover.pass(last.has_value())) return;
  ScrubStatus& status = earlier_scrub_.emplace(std::move(last).value_or(ScrubStatus{}));
  handover(status.job, status.finding_count, status.report.unlisted, status.report.added_sums);
  handover.for_elements(status.report.findings, [&](ScrubFinding& finding) {
    std::string what = handover.is_reading() ? "" : finding.damage.what;
    handover(finding.kind, finding.coffer, finding.ino, finding.path, finding.damage.offset, what,
             finding.ranges);
    finding.damage.what = damage_texts_.insert(what).first->c_str();
  });
}

void StandbyPages::carry(Handover& handover) { handover(holder_, generation_, ranges_); }

}  // namespace pmfuse
