#include "volume/coffer.h"

#include <thread>

#include "core/fs/single_process.h"
#include "volume/cleaner/donors.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer_table.h"
#include "volume/lost_data.h"
#include "volume/reclaim/recount.h"

namespace pmfuse {
namespace {

std::atomic<std::uint64_t> last_serial{0};

class PrivateCoffer final : public Coffer {
 public:
  PrivateCoffer(CofferTable& own_table, const Pool& pool, const OpenedCoffer& opened)
      : Coffer(own_table, pool.coffer()),
        process_(pool, opened, {table.options, table.extensions, table.directory_changes, *this},
                 table.extents, table.generations),
        reclaim_(process_.file_system(), table.extents) {}

  FileSystem& fs() override { return process_.file_system(); }
  Reclaim& reclaim() override { return reclaim_; }
  Result<Call> begin_call(std::shared_lock<Lock> guard) override {
    return Result<Call>(tl::in_place, process_.file_system(), process_, std::move(guard));
  }
  void add_extents(std::span<const std::uint32_t> /*extents*/) override {
    process_.lists().reload();
  }
  Result<> close(bool has_leaks) override { return process_.close(has_leaks); }

 private:
  SingleProcess process_;
  Reclaim reclaim_;
};

}  // namespace

std::unique_ptr<Coffer> CofferFactory::open(CofferTable& table, const Pool& pool,
                                            const OpenedCoffer& opened) {
  return std::make_unique<PrivateCoffer>(table, pool, opened);
}

std::unique_ptr<CofferFactory> private_coffers(std::uint64_t /*limit_bytes*/) {
  return std::make_unique<CofferFactory>();
}

Coffer::Coffer(CofferTable& own_table, CofferId own_id)
    : table(own_table), id(own_id), serial(++last_serial) {}

Statistics Coffer::statistics() {
  const Persister::Counts counts = fs().persister.counts();
  Statistics counted{.backlog_records = counts.backlog_records,
                     .backlog_limit = counts.backlog_limit,
                     .backlog_waits = counts.backlog_waits,
                     .persisted_records = counts.persisted_records,
                     .records_with_intent = counts.records_with_intent,
                     .rounds = counts.rounds,
                     .rounds_with_intent = counts.rounds_with_intent,
                     .cached_inodes = fs().inodes.size(),
                     .moved_pages = cleaner.moved_pages(),
                     .returned_extents = cleaner.returned_extents(),
                     .client_errors = client_errors(),
                     .reclaim_pending = reclaim().is_pending(),
                     .stopped = fs().health.is_stopped()};
  for (std::size_t i = 0; i < kOperationCount; ++i)
    counted.operations[i] = fs().count_of(static_cast<Operation>(i));
  return counted;
}

ExtentTable::Balance Coffer::balance() { return table.extents.balance_of(id); }

bool Coffer::make_room() { return ask_donors_for_extent(table, this); }

std::uint64_t Coffer::spare_pages() { return spare_pages_of_donors(table, id); }

Result<> Coffer::shut_down() {
  if (Result<Call> call = begin_call()) provisional.release_all(*call);
  // A program may still store to a mapped file's spare pages, so they are left to reclaim.
  return close(/*has_leaks=*/table.mapped_files.has_any_in(id) ||
               reclaim().recount().has_given_up());
}

std::optional<std::uint32_t> Coffer::take_whole_extent(std::uint32_t previous,
                                                       std::uint64_t wanted) {
  const std::optional<std::uint32_t> extent = table.extents.take_whole(id, previous, wanted);
  if (!extent) return std::nullopt;
  if (fs().marks.is_active()) fs().marks.mark(Allocation::whole_extent(*extent));
  // A crash from here until the file points into it leaks the extent.
  if (!table.extents.store_owner(id + kWholeExtent, {&*extent, 1})) throw Damage(kMediumFailed);
  return extent;
}

Result<> Coffer::note_mapped_space(const CachedInode& file, FileRange range, bool is_wanted) {
  // With no entry the flag is left over from a crash, and reclaim is on its way.
  if (MappedFile* const mapped = table.mapped_files.find(file.offset))
    mapped->note_space(range, file.attributes().size_bytes, is_wanted);
  return {};
}

std::vector<Offset> Coffer::mount_points() const {
  std::vector<Offset> inodes;
  if (!table.has_gates()) return inodes;
  for (const Gate& gate : table.gates_in(id)) inodes.push_back(gate.inode);
  return inodes;
}

unsigned Coffer::root_flags_of(CofferId coffer) const {
  const CofferEntry* const entry = table.entry_of(coffer);
  return entry != nullptr ? entry->root_flags.load() : 0;
}

void Coffer::note_root_flags(unsigned flags) { table.entry_of(id)->root_flags = flags; }

void Coffer::note_sharing(Offset inode, std::uint64_t index, const Allocation& pages) {
  reclaim().recount().note_sharing(inode, pages);
  cleaner.sharers().note({inode, index, pages.offset, pages.count});
}

int Coffer::report_lost_data(Call& call, const LostData& lost) {
  if (lost.is_bad_checksum()) ++table.bad_checksums;
  return log_path_of_lost_data(call, lost, [&] { return path_of_root(table, id); });
}

bool try_write_lock_briefly(Call& call, CachedInode& inode) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience{20};
  if (call.try_lock(inode, LockMode::kWrite)) return true;
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    std::this_thread::yield();
    if (call.try_lock(inode, LockMode::kWrite)) return true;
  }
  return call.try_lock(inode, LockMode::kWrite);
}

}  // namespace pmfuse
