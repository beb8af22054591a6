#include "fuse/restart/state.h"

#include "base/memory.h"
#include "direct/daemon/handover.h"
#include "direct/daemon/shareable_coffer.h"
#include "fuse/handlers.h"
#include "fuse/restart/restarter.h"
#include "fuse/services.h"

namespace pmfuse {
namespace {

void carry_connection(Handover& handover, KernelConnection& connection) {
  handover.descriptor(connection.device);
  handover(connection.device_number, connection.init_request, connection.added_features);
}

}  // namespace

void Terms::carry(Handover& handover) {
  if (const std::uint32_t version = handover.pass(Handover::kVersion);
      version != Handover::kVersion) {
    throw std::runtime_error(
        fmt::format("it reads handovers of version {}, and the running daemon writes version {}; "
                    "unmount, and mount again",
                    Handover::kVersion, version));
  }
  handover(client_version, program, options, changes, generic_flags, file_bytes, limit_bytes,
           old_words);
  handover.descriptor(old_program);
  handover.descriptor(pool);
  handover.end_section("terms");
}

Outcome<> hand_over_state(Handover& handover, FrozenVolume& volume, Server& server,
                          Session& session) {
  PMFUSE_TRY(hand_over_shared_blocks(handover, server.engine, server.services->has_clients()));
  PMFUSE_TRY(volume.hand_over(handover));
  const MayFail may_fail;  // To wait for memory now would be to hang the mount.
  KernelConnection connection = session.connection();
  carry_connection(handover, connection);
  carry_server(handover, server, session);
  return {};
}

KernelConnection take_over_connection(Handover& handover) {
  KernelConnection connection;
  carry_connection(handover, connection);
  return connection;
}

// Counts of work done start afresh. Those of errors and losses go on, since `health` reads them.
void carry_server(Handover& handover, Server& server, Session& session) {
  session.pin().carry(handover);
  session.page_drops().carry(handover);
  handover.end_section("session");

  handover(server.writebacks, server.dropped_writebacks);
  server.errors.carry(handover);
  server.long_answers.carry(handover);
  server.coffer_moves.carry(handover);
  server.naming_order.carry(handover);
  server.scrubber.carry(handover);
  server.writable_files.carry(handover);
  server.copy_space.carry(handover);
  server.full_pool_reads.carry(handover);
  server.store_log.carry(handover);
  server.open_files.carry(handover);
  server.leases.carry(handover);
  server.reopen_grants.carry(handover);
  server.mappings.carry(handover, session);
  server.restarter->carry(handover);
  handover.end_section("server");

  server.services->carry(handover);
}

void MountPin::carry(Handover& handover) {
  handover(mount_point_, device_, is_started_, is_second_mount_, files_, files_with_writeback_,
           is_unmounted_);
  handover.descriptor(mount_table_);
  handover.descriptor(pin_);
}

// The WRITE that a READ has overtaken may be waiting in the kernel.
void PageDrops::carry(Handover& handover) {
  handover(is_empty_);
  handover.for_keys(
      files_, [&](std::uint64_t ino) { handover(files_[ino].read_begin, files_[ino].read_end); });
}

void LongAnswers::carry(Handover& handover) {
  handover.for_elements(kept_, [&](Kept& kept) { handover(kept.caller, kept.ticket, kept.text); });
}

void CofferMoves::carry(Handover& handover) {
  handover.for_keys(processes_, [&](pid_t process) {
    Process& mover = processes_[process];
    handover(mover.has_threads);
    handover.for_elements(mover.destinations,
                          [&](Destination& one) { handover(one.coffer, one.last_used); });
  });
}

// The files that have been named are durable by now.
void NamingOrder::carry(Handover& handover) { handover(has_synced_files_, synced_files_); }

void CopySpace::carry(Handover& handover) {
  handover(standby_bytes_);
  handover.for_keys(by_inode_, [&](Ino ino) {
    File& file = by_inode_.try_emplace(ino, File{{engine_, ino}, {}}).first->second;
    file.standby.carry(handover);
    handover(file.dropping, file.counted_bytes);
  });
}

void FullPoolReads::carry(Handover& handover) { handover(refused_faults_); }

void StoreLog::carry(Handover& handover) {
  handover(has_writers_);
  handover.for_keys(writers_, [&](std::uint64_t handle) {
    Writer& writer = writers_[handle];
    handover(writer.coffer, writer.thread, writer.tick);
  });
}

// The MountBlock may be a new one, so what it shows of these files is stored again.
void OpenFiles::carry(Handover& handover) {
  handover(last_handle_);
  if (block_ == nullptr) return;
  handover(bypassing_files_, block_->header().open_changes);
  handover.for_keys(files_, [&](Ino ino) {
    File& file = files_[ino];
    handover(file.opens, file.cached_opens, file.bypassing_opens, file.mappings, file.promised,
             file.opener, file.allows_cached_reads, file.writable_opens, file.last_change,
             file.forbids_lease, file.had_create, file.had_several_opens);
    const Offset inode = pool_.offset_of(ino);
    for (const InodeBits bits : {block_->writable(), block_->mapped()}) {
      if (handover.pass(bits.has(inode))) bits.set(inode, true);
    }
  });
}

// A lease may end at any time, so all do, and clients ask again for those that they still want.
void Leases::carry(Handover& handover) {
  for (const LeaseRequest& request : std::exchange(requests_, {})) request.answer();
  handover(has_had_leases_, has_unseen_users_);
  handover.for_keys(leases_, [&](Ino ino) {
    Lease& lease = leases_[ino];
    if (lease.state != State::kNone) end_locked(lease, /*is_clients_doing=*/true);
    handover(lease.is_size_untold, lease.is_size_in_doubt, lease.since, lease.watched_until);
  });
  missing_names_.carry(handover);
  seen_threads_.carry(handover);
}

void MissingNames::carry(Handover& handover) {
  handover(count_);
  handover.for_keys(directories_, [&](Ino ino) {
    handover(directories_[ino].names, directories_[ino].unlisted_until);
  });
}

void SeenThreads::carry(Handover& handover) {
  std::vector<std::uint32_t> used;
  for (std::uint32_t word = 0; word < kIdsMax / 64 && !handover.is_reading(); ++word) {
    if (words_.get()[word] != 0) used.push_back(word);
  }
  for (const std::uint32_t word : handover.pass(std::move(used))) handover(words_.get()[word]);
}

void ReopenGrants::carry(Handover& handover) {
  handover(last_serial_, names_);
  handover.for_elements(grants_, [&](Grant& grant) {
    handover(grant.directory, grant.thread, grant.target.ino, grant.target.generation);
  });
}

void DirectMappings::carry(Handover& handover, Session& session) {
  session_ = &session;
  grants_.carry(handover);
}

void Services::carry(Handover& handover) {
  if (!handover.pass(attach_server_ != nullptr)) return;
  if (!handover.is_reading()) return attach_server_->hand_over(handover);
  auto taken = AttachServer::take_over(handover, server_.engine, medium_, attach_hooks());
  if (!taken) throw std::runtime_error(taken.error().message);
  attach_server_ = *std::move(taken);
}

}  // namespace pmfuse
