#include "direct/daemon/shared_inodes.h"

#include "direct/daemon/shareable_coffer.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// Empty unless the inode is in a shared coffer, and some process has it pinned.
Pin pin_if_held(Call& call, Ino ino) {
  if (call.coordination.is_single_process) return {};
  return call.try_pin(call.fs.pool.offset_of(ino), PinSource::kPin);
}

}  // namespace

Result<Stat> spend_reopen_token(Engine& engine, Ino ino, std::uint64_t token, std::uint32_t uid) {
  Call call = PMFUSE_TRY(engine.begin_call(ino, Operation::kLookup));
  if (call.coordination.is_single_process || token == 0) return refuse(ESTALE);
  const Membership& member = MultiProcess::of(call).member;
  try {
    for (unsigned client = 1; client < kClientsMax; ++client) {
      ReopenToken& issued = member.block.header().clients[client].reopen_token;
      if (issued.value != token || issued.ino != ino || issued.uid != uid) continue;
      if (!issued.value.compare_exchange_strong(token, 0) ||
          !member.entry(call.fs.pool.offset_of(ino)).is_pinned_by(client)) {
        break;
      }
      const Pin inode = pin_if_held(call, ino);
      if (!inode) break;
      const ReadLock lock(call, *inode);
      return call.stat_of(*inode);
    }
    return refuse(ESTALE);
  } catch (...) {
    return call.fail();
  }
}

Result<Stat> lookup_held(Engine& engine, Ino ino) {
  Call call = PMFUSE_TRY(engine.begin_call(ino, Operation::kLookup));
  try {
    Pin inode = pin_if_held(call, ino);
    if (!inode) return refuse(ESTALE);
    return call.hand_over(inode);
  } catch (...) {
    return call.fail();
  }
}

Result<> make_linkable(Engine& engine, Ino ino) {
  Call call = PMFUSE_TRY(engine.begin_call(ino, Operation::kLookup));
  try {
    const Pin file = PMFUSE_TRY(call.pin_file(ino));
    const WriteLock lock(call, *file);
    file->is_linkable = true;
    return {};
  } catch (...) {
    return call.fail();
  }
}

Result<mode_t> prepare_lease(Volume& volume, Sharing& sharing, Ino ino) {
  Call call = PMFUSE_TRY(volume.coffers().try_enter_at_once(sharing.pool.coffer()));
  if (static_cast<ShareableCoffer&>(Coffer::of(call)).sharing().get() != &sharing)
    return refuse(ESTALE);
  try {
    const Pin inode(call, call.fs.inodes.acquire_cached(call.fs.pool.offset_of(ino)));
    if (!inode) return refuse(ESTALE);
    // Locking it has the daemon adopt it, so that it will notice the clients' changes.
    if (!call.try_lock(*inode, LockMode::kRead)) return refuse(EAGAIN);
    call.unlock(*inode, LockMode::kRead);
    sharing.note_lease(inode->offset);
    return inode->type;
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
