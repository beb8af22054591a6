#include "volume/standby_pages.h"

#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"
#include "volume/shared_pages.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// A step changes links of two files, which must fit one intent.
constexpr std::uint64_t kStandbyStepBytes = ContentEditor::kStepPages / 2 * kPageBytes;

FileRange first_standby_step(FileRange range) {
  return {range.begin, std::min<std::uint64_t>(range.end, range.begin + kStandbyStepBytes)};
}

// Like the cleaner's move of a shared page. The holder's link counts as a second one until the
// record has freed it, so a crash leaves a count that is too high, or the holder as a leak.
Result<> move_to_standby(Call& call, CachedInode& file, const Run& old, CachedInode& holder,
                         Offset standby) {
  const Run copies{old.index, old.count, Pointer(standby, kSharedTag)};
  PMFUSE_TRY(call.fs.persister.persist(holder.last_record));  // The map must show the pages.
  call.fs.host.note_sharing(holder.offset, copies.index, copies.pages());
  call.fs.host.note_sharing(file.offset, copies.index, copies.pages());
  return with_transaction(call, [&](Transaction& transaction) -> Result<> {
    Draft& draft = transaction.draft();
    edit_pages(transaction, holder).free_pages(old.index, old.index + old.count);
    transaction.edit(file);
    if (draft.share(copies.pages()) != copies.count)
      throw Damage{map_word_at(standby), "a standby page is at its limit"};
    copy_pages(draft, file, standby, old.first.offset(), old.count * kPageBytes);
    FileTree(file.offset).map(draft, copies);
    draft.free(old.pages());
    transaction.publish();
    return {};
  });
}

}  // namespace

Result<> StandbyPages::in_call(absl::FunctionRef<Result<>(Call&)> work) {
  Call call = PMFUSE_TRY(volume_.begin_call(file_, Operation::kAllocate));
  try {
    return work(call);
  } catch (...) {
    return call.fail();
  }
}

// Empty if there is none. A repair may have freed it, or given it a name.
Pin StandbyPages::pin_holder(Call& call) const {
  Pin holder = holder_ == 0 ? Pin() : call.try_pin(call.fs.pool.offset_of(holder_));
  if (!holder || holder->generation != generation_) return {};
  const ReadLock lock(call, *holder);
  return holder->attributes().link_count == 0 ? call.try_pin(holder->offset) : Pin();
}

Result<Pin> StandbyPages::make_holder(Call& call) {
  return with_transaction(call, [&](Transaction& transaction) -> Result<Pin> {
    Pin holder = transaction.new_inode(S_IFREG);
    transaction.publish();
    call.coordination.finish_inode(*holder);
    holder_ = call.fs.pool.ino_of(holder->offset);
    generation_ = holder->generation;
    holder.give_to_caller();
    return pin_holder(call);
  });
}

Result<> StandbyPages::set_aside(FileRange range) {
  const Ino old_holder = holder_;
  const std::uint64_t old_generation = generation_;
  const Result<> done = in_call([&](Call& call) -> Result<> {
    Pin holder = pin_holder(call);
    if (!holder) {
      ranges_ = {};
      holder = PMFUSE_TRY(make_holder(call));
    }
    const WriteLock lock(call, *holder);
    while (range.begin < range.end) {
      const FileRange step = first_standby_step(range);
      PMFUSE_TRY(with_transaction(call, [&](Transaction& transaction) -> Result<> {
        edit_pages(transaction, *holder).reserve(step.begin, step.end);
        transaction.publish();
        return {};
      }));
      ranges_.add(step);
      range.begin = step.end;
    }
    return {};
  });
  if (old_holder != 0 && old_generation != generation_) volume_.forget(old_holder);
  return done;
}

Result<> StandbyPages::use(FileRange range) {
  return in_call([&](Call& call) -> Result<> {
    Pin pin = pin_holder(call);
    if (!pin) return {};
    LockSet locks(call);
    CachedInode& holder = locks.add(std::move(pin));
    CachedInode& file = locks.add(PMFUSE_TRY(call.pin_file(file_)));
    for (FileRange part : shared_parts(call, file, range)) {
      while (part.begin < part.end) {
        const Run standby = runs_in(call, holder, first_standby_step(part)).front();
        const Run old = runs_in(call, file, {standby.begin_byte(), standby.end_byte()}).front();
        if (standby.first)
          PMFUSE_TRY(move_to_standby(call, file, old, holder, standby.first.offset()));
        ranges_.remove({old.begin_byte(), old.end_byte()});
        part.begin = old.end_byte();
      }
    }
    return {};
  });
}

void StandbyPages::release(FileRange range) {
  if (!ranges_.first_within(range)) return;
  ranges_.remove(range);
  std::ignore = in_call([&](Call& call) -> Result<> {
    const Pin holder = pin_holder(call);
    if (!holder) return {};
    const WriteLock lock(call, *holder);
    return with_transaction(call, [&](Transaction& transaction) -> Result<> {
      edit_pages(transaction, *holder).free_pages(range.begin / kPageBytes, range.end / kPageBytes);
      transaction.publish();
      return {};
    });
  });
}

void StandbyPages::release_all() {
  ranges_ = {};
  if (holder_ != 0) volume_.forget(std::exchange(holder_, 0));
}

}  // namespace pmfuse
