#include "volume/mapping/whole_extents.h"

#include <thread>

#include "volume/cleaner/donors.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// Victims with mapped pages cannot be emptied, and there may be any number of them.
constexpr std::uint64_t kBusyExtentsMax = 32;

enum class Cleaning { kFreed, kNothing, kLater };

Cleaning clean(Coffer& coffer, CleanerRun run) {
  Result<Call> call = coffer.begin_call();
  if (!call || !call->fs.health.is_writable()) return Cleaning::kNothing;
  while (coffer.help_reclaim(*call)) {
  }
  if (coffer.reclaim().is_pending()) return Cleaning::kLater;
  while (run.done.returned_extents == 0 && run.done.busy_extents < kBusyExtentsMax &&
         coffer.cleaner.step(*call, run)) {
  }
  if (run.done.returned_extents != 0) return Cleaning::kFreed;
  return run.met_busy_file ? Cleaning::kLater : Cleaning::kNothing;
}

// The program that wants the extent is often a client itself, so the clients are halted for a move.
Cleaning clean_somewhere(CofferTable& table, CofferEntry& entry) {
  const std::scoped_lock one_at_a_time(table.mapped_files.cleaning_mutex);
  const std::shared_lock lock(entry.lock_of_this_cpu());
  if (!entry.coffer) return Cleaning::kNothing;
  Coffer& coffer = *entry.coffer;
  Cleaning own = clean(coffer, {.may_move = false});
  if (own == Cleaning::kNothing) {
    const Result<std::unique_ptr<ClientHalt>> halt = coffer.halt_clients(/*for_repair=*/false);
    if (halt) own = clean(coffer, {.are_clients_halted = true});
  }
  if (own == Cleaning::kFreed || ask_donors_for_extent(table, &coffer, coffer.balance().free))
    return Cleaning::kFreed;
  return own;
}

}  // namespace

Result<bool> move_into_whole_extent(Call& call, CachedInode& file, FileRange chunk,
                                    std::uint64_t wanted) {
  const FileTree tree(file.offset);
  const std::uint64_t index = chunk.begin / kPageBytes;
  const Pointer previous = index == 0 ? Pointer() : tree.page(call.fs.view(), index - 1);
  return with_transaction(call, [&](Transaction& transaction) -> Result<bool> {
    const std::optional<std::uint32_t> extent =
        Coffer::of(call).take_whole_extent(extent_of(previous.offset()), wanted);
    if (!extent) return false;
    Draft& draft = transaction.draft();
    draft.add_extent(*extent);
    transaction.allow_streaming();
    PmAttributes& attributes = transaction.edit(file).attributes;
    const Run whole{index, kPagesPerExtent, Pointer(*extent * kExtentBytes, kWholeTag)};
    const std::vector<Run> old_runs = runs_in(call, file, chunk);
    tree.map(draft, whole);
    attributes.page_count += whole.count;
    for (const Run& run : old_runs) {
      const Offset to = whole.offset_of(run.begin_byte());
      const std::uint64_t data_end =
          std::clamp(attributes.size_bytes, run.begin_byte(), run.end_byte());
      const std::uint64_t kept = run.is_written() ? data_end - run.begin_byte() : 0;
      if (kept != 0) copy_pages(draft, file, to, run.first.offset(), kept);
      draft.fill({to + kept, nullptr, run.count * kPageBytes - kept});
      if (!run.first) continue;
      tree.free(draft, run);
      attributes.page_count -= run.count;
    }
    transaction.publish();
    return true;
  });
}

bool try_to_free_extent(Volume& volume, CofferId id, std::uint32_t extent) {
  CofferTable& table = volume.coffers();
  CofferEntry& entry = *table.entry_of(id);
  const std::scoped_lock one_at_a_time(table.mapped_files.cleaning_mutex);
  const std::shared_lock lock(entry.lock_of_this_cpu());
  if (!entry.coffer) return false;
  const Result<std::unique_ptr<ClientHalt>> halt = entry.coffer->halt_clients(/*for_repair=*/false);
  // A step that finds other extents free gives those back first.
  for (int step = 0; halt && step < 2 && table.extents.owner(extent) == id; ++step)
    clean(*entry.coffer, {.only = extent, .are_clients_halted = true});
  return halt.has_value();
}

bool free_an_extent_of_another(Volume& volume, CofferId id) {
  CofferTable& table = volume.coffers();
  CofferEntry& entry = *table.entry_of(id);
  const std::shared_lock lock(entry.lock_of_this_cpu());
  return entry.coffer && ask_donors_for_extent(table, &*entry.coffer, entry.coffer->balance().free);
}

bool free_an_extent(Volume& volume, CofferId id) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kPatience{3};
  CofferTable& table = volume.coffers();
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    const Cleaning done = clean_somewhere(table, *table.entry_of(id));
    if (done != Cleaning::kLater) return done == Cleaning::kFreed;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

}  // namespace pmfuse
