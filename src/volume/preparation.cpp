#include "volume/preparation.h"

#include "base/memory.h"

namespace pmfuse {

// The coffer is left after each step, so that it can be frozen.
Result<> prepare_to_freeze(CofferTable& table, CofferId id) {
  for (bool more = true; more;) {
    Call call = PMFUSE_TRY(table.enter(id));
    if (!call.fs.health.is_writable()) return refuse(EROFS);
    more = Coffer::of(call).help_reclaim(call);
    if (!more) PMFUSE_TRY(call.fs.persister.drain());
  }
  return table.check_no_client_is_stopped(id);
}

Result<> settle_frozen(Call& call) {
  if (call.fs.health.is_writable()) Coffer::of(call).reclaim().finish(call);
  if (!call.fs.health.is_writable()) return refuse(EROFS);
  PMFUSE_TRY(call.fs.persister.drain());
  // A destroyed inode that is still cached would hide another in its place.
  call.fs.inodes.trim();
  return {};
}

void give_back_free_extents(CofferTable& table, CofferId id) {
  CleanerRun run{.may_move = false};
  if (Result<Call> call = table.enter(id)) Coffer::of(*call).cleaner.step(*call, run);
}

Problem why_not_changed(int error) {
  switch (error) {
    case EROFS:
      return {error,
              "the mount is read-only, or damage has made a coffer so; see 'pmfusectl coffer "
              "list'"};
    case EIO:
      return {error, "a coffer is damaged; see the log, and run 'pmfusectl coffer check --repair'"};
    case EBUSY:
      return {error, "a direct client is stopped in the middle of a call; continue or end it"};
    case EUCLEAN:
      return {error, "a copy of the superblock is damaged; unmount, and run fsck.pmfuse"};
    case ENOMEM:
      return out_of_memory().value();
    default:
      return plain_problem(error);
  }
}

Problem why_tree_work_failed(int error) {
  return error == EIO ? Problem{error, "part of it is damaged; the log says where"}
                      : why_not_changed(error);
}

}  // namespace pmfuse
