#include "client/api/session.h"

#include <sys/mman.h>

#include <fmt/core.h>

#include "media/pool_file.h"
#include "tools/mkfs/provision.h"

namespace pmfuse::client {
namespace {

Settings settings_for(unsigned flags, Settings settings) {
  if ((flags & PMFUSE_READ_ONLY) != 0) settings.mount_flags |= ST_RDONLY;
  settings.uses_pivots = (flags & PMFUSE_NO_PIVOTS) == 0;
  return settings;
}

}  // namespace

Outcome<std::unique_ptr<Session>> Session::open_pool(const std::string& path, unsigned flags) {
  const bool read_only = (flags & PMFUSE_READ_ONLY) != 0;
  std::unique_ptr<Session> session(new Session);
  session->medium_ = PMFUSE_TRY(open_or_format(path, {.read_only = read_only},
                                               {.root_uid = geteuid(), .root_gid = getegid()}))
                         .medium;
  MappedMedium& medium = *session->medium_;
  // A child that had the mapping could write to the pool, and would keep it locked.
  if (madvise(const_cast<std::byte*>(medium.bytes_at(0)), medium.size_bytes(), MADV_DONTFORK) != 0)
    return problem(errno, fmt::format("cannot keep {} from child processes", path));

  MountOptions options{.read_only = read_only,
                       .sync = (flags & PMFUSE_SYNC) != 0,
                       .persisters = medium.numa_node_count()};
  if (medium.is_paged()) options.persist_interval = std::chrono::seconds(1);  // As the daemon has.
  Outcome<std::unique_ptr<Engine>> engine = Engine::mount(medium, options);
  if (!engine) return problem(engine.error().error, path + ": " + engine.error().message);
  session->engine_ = *std::move(engine);
  session->file_system_.emplace(*session->engine_, settings_for(flags, {}));
  session->reclaimer_.emplace(*session->engine_).start();
  (flags & PMFUSE_PREFAULT) != 0 ? medium.prefault() : medium.start_prefault();
  return session;
}

Outcome<std::unique_ptr<Session>> Session::attach(const std::string& path, unsigned flags) {
  std::unique_ptr<Session> session(new Session);
  session->attachment_ = PMFUSE_TRY(Attachment::attach(path));
  Attachment& attachment = *session->attachment_;
  const Settings settings = {.root = attachment.root(),
                             .is_subtree = true,
                             .device = attachment.device(),
                             .mount_flags = attachment.mount_flags()};
  const Attachment::Call call(attachment);
  if (!call) return problem(ENOTCONN, fmt::format("the daemon of {} has gone", path));
  session->file_system_.emplace(attachment.engine(), settings_for(flags, settings));
  return session;
}

Result<> Session::close_file(std::unique_ptr<OpenFile> file) {
  Result<> closed = call([&]() -> Result<> {
    file.reset();
    return {};
  });
  if (!closed) file->abandon();
  return closed;
}

Result<> Session::close() {
  if (!file_system_) return {};
  for (int number = 0; FileTable::Slot* const slot = files_.find(number); ++number) {
    if (slot->file) std::ignore = close_file(std::move(slot->file));
  }
  // Without its daemon a coffer has nothing left to lose: every call was durable when it returned.
  const auto let_go = [&]() -> Result<> {
    file_system_.reset();
    return {};
  };
  if (!call(let_go)) {
    file_system_->abandon();
    file_system_.reset();
  }
  reclaimer_.reset();
  if (!engine_) return {};
  medium_->announce(PoolUse::kClosing);
  return engine_->unmount();
}

const char* Session::lack_of_protection() const {
  if (attachment_) return attachment_->lack_of_protection().c_str();
  return "protection keys guard only direct coffers, and this is a whole pool";
}

void Session::disown() {
  if (std::exchange(is_disowned_, true)) return;
  if (attachment_) attachment_->disown();
  if (medium_) ::close(medium_->file().fd());  // Or the pool would stay locked while we live.
}

}  // namespace pmfuse::client
