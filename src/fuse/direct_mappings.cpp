#include "fuse/direct_mappings.h"

#include <thread>

#include "fuse/callers.h"
#include "fuse/direct_commands.h"
#include "fuse/request.h"
#include "fuse/session/interrupts.h"
#include "fuse/session/protocol.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// A RELEASE comes some time after its close, and another opener may be about to map the file too.
constexpr auto kOtherOpensPatience = 100ms;

std::uint64_t challenge_for(Request request) {
  return mapper_nonce(request.caller().uid(), request.caller().pid);
}

}  // namespace

DirectMappings::DirectMappings(Server& server, MappedMedium& medium)
    : server_(server), medium_(medium), grants_(server.engine, medium, [this](Ino ino) {
        if (Session* const session = session_)
          leave_bypass(*session, ino, [&] { server_.open_files.remove_mapping(ino); });
      }) {}

// Private mappings may have left old pages in the cache, and a lease an old size.
void DirectMappings::leave_bypass(Session& session, Ino ino, absl::FunctionRef<void()> change) {
  session.drop_pages(ino);
  change();
  if (!server_.open_files.bypasses_cache(ino)) server_.leases.end_and_tell_size(session, ino);
}

void DirectMappings::settle_for_open(Session& session, Ino ino) {
  if (!server_.open_files.bypasses_cache(ino)) return;
  grants_.settle(ino);
  // Only opens that bypass the cache are left, and their RELEASEs may be on the way.
  if (grants_.contains(ino) || !server_.open_files.bypasses_cache(ino)) return;
  session.workers().expect_to_block();
  session.workers().wait_for_earlier_requests();
}

// The pause lets the reader have the pages first.
void DirectMappings::drop_soon(Session& session, Ino ino, FileRange range) {
  server_.helpers.start([&session, ino, range] {
    std::this_thread::sleep_for(200us);
    session.drop_pages(ino, static_cast<off_t>(range.begin),
                       static_cast<off_t>(range.end - range.begin));
  });
}

std::size_t DirectMappings::stop() {
  // The mount's device number may soon be another's.
  if (const dev_t device = server_.proved_device)
    withdraw_proof(medium_.file().fd(), mount_nonce(device));
  session_ = nullptr;  // The kernel may have gone, and would then refuse to hear of its cache.
  return grants_.stop();
}

Outcome<> DirectMappings::check_can_map(Request request) const {
  if (const Outcome<> takes = check_takes_clients(request); !takes)
    return problem(EOPNOTSUPP, takes.error().message);
  if (kernel_maps_uncached_opens())
    return problem(EOPNOTSUPP, "with cache=none, nothing stops the kernel from mapping a copy");
  return grants_.check_pool();
}

Outcome<> DirectMappings::check_caller(Request request, Ino ino, const MappingMessage& message) {
  PMFUSE_TRY(check_can_map(request));
  if (!has_proved_write_access(medium_.file().fd(), challenge_for(request)))
    return problem(EOPNOTSUPP, "this user cannot open " + server_.pool_path + " for writing");
  if ((message.file != 0 || message.kind == MappingMessage::kPieces) && !grants_.contains(ino))
    return problem(ESTALE, "the file is no longer mapped");
  return {};
}

Outcome<> DirectMappings::grant(Request request, Ino ino, const fuse_file_info& file,
                                const MappingMessage& message) {
  Session& session = request.session();
  OpenFiles& opens = server_.open_files;
  const StoreLog::Disturbance disturbance(server_.store_log, ino, request.caller().pid);
  session_ = &session;
  session.workers().expect_to_block();
  grants_.settle(ino);
  const MappingWish wish{message.wish.range, grants_.granule_bytes(), message.wish.is_writable,
                         message.wish.may_use_page_cache && !opens.bypasses_cache(ino)};
  Outcome<> fits = check_mapping(server_.engine, ino, wish);
  if (!fits && request.has_found_space_after(Result<>(refuse(fits.error().error))))
    fits = check_mapping(server_.engine, ino, wish);
  PMFUSE_TRY(fits);

  const pid_t process = process_of(request.caller().pid);
  for (const auto end = std::chrono::steady_clock::now() + kOtherOpensPatience;;
       std::this_thread::sleep_for(200us)) {
    if (message.file == 0) opens.promise(ino, file.fh, process);
    if (opens.try_add_mapping(ino, wish.is_writable)) break;
    if (std::chrono::steady_clock::now() > end)
      return problem(EBUSY, "the kernel caches the file for another program that has it open");
  }
  if (message.has_private_mappings) opens.allow_cached_reads(ino);
  if (message.is_shared) server_.leases.forbid(ino);
  server_.leases.end_and_tell_size(session, ino);
  session.write_back(ino, 0, kWholeFile.end);
  Outcome<> added = grants_.add(ino, message.token, wish, should_give_up_waiting);
  session.expire_attributes(ino);
  return added;
}

Outcome<> DirectMappings::list_pieces(Ino ino, MappingMessage& message) {
  const Result<std::vector<Range>> pieces =
      find_mapped_pieces(server_.engine, ino, message.wish.range, message.pieces.size());
  if (!pieces) return problem(pieces.error());
  std::ranges::copy(*pieces, message.pieces.begin());
  message.piece_count = pieces->size();
  return {};
}

Outcome<> DirectMappings::answer(Request request, Ino ino, const fuse_file_info& file,
                                 MappingMessage& message) {
  if (message.version != MappingMessage::kVersion)
    return problem(EOPNOTSUPP, "the daemon is of another version; mount the pool again");
  OpenFiles& opens = server_.open_files;
  // Whoever can open a file can keep it from being mapped, so those messages need no proof.
  if (message.file != 0 && message.kind != MappingMessage::kHello &&
      message.kind != MappingMessage::kSettle) {
    PMFUSE_TRY(check_caller(request, ino, message));
  }
  switch (message.kind) {
    case MappingMessage::kHello:
      grants_.settle(ino);
      PMFUSE_TRY(check_can_map(request));
      message.token = grants_.new_token();
      message.challenge = challenge_for(request);
      message.flushes_caches = medium_.flush_mode() == FlushMode::kCacheLine;
      message.pool_kind = medium_.kind();
      message.has_large_granules = grants_.granule_bytes() == kExtentBytes;
      message.text = {};
      server_.pool_path.copy(message.text.data(), message.text.size() - 1);
      return {};
    case MappingMessage::kPromise:
      if (message.file == 0) opens.promise(ino, file.fh, process_of(request.caller().pid));
      return {};
    case MappingMessage::kWithdraw:
      grants_.settle(ino);
      opens.withdraw_promises(ino);
      return {};
    case MappingMessage::kMap:
      PMFUSE_TRY(check_caller(request, ino, message));
      PMFUSE_TRY(grant(request, ino, file, message));
      return list_pieces(ino, message);
    case MappingMessage::kPieces:
      PMFUSE_TRY(check_caller(request, ino, message));
      return list_pieces(ino, message);
    case MappingMessage::kMapPrivately:
      if (!opens.allow_cached_reads(ino)) return {};
      server_.leases.end_and_tell_size(request.session(), ino);
      request.session().drop_pages(ino);  // It must start from what the file has now.
      return {};
    case MappingMessage::kSettle:
      grants_.settle(ino);
      return {};
  }
  return problem(EINVAL, "the daemon does not know this message");
}

void DirectMappings::serve(Request request, Ino ino, const fuse_file_info& file,
                           MappingMessage& message) {
  if (message.file != 0) ino = message.file;
  const Outcome<> done = answer(request, ino, file, message);
  message.error = done ? 0 : done.error().error;
  if (!done) {
    message.text = {};
    done.error().message.copy(message.text.data(), message.text.size() - 1);
    if (is_out_of_space(message.error) || message.error == EIO) server_.errors.count(message.error);
  }
  message.bypasses_cache = server_.open_files.bypasses_cache(ino);
  message.is_cached_open = message.file == 0 && is_cached(file);
  message.has_other_opens = server_.open_files.count_cached_opens(ino) > 1;
  fuse_reply_ioctl(request.raw(), 0, &message, sizeof message);
}

}  // namespace pmfuse
