// Setting up and tearing down the engine, or the attachment, behind a pmfuse_fs.

#include "direct/capi/fs_context.h"

#include <sys/mman.h>

#include <fmt/format.h>

#include "direct/client/job_control.h"
#include "format/provision.h"
#include "media/device/pool_file.h"
#include "media/device/system_files.h"

namespace pmfuse::client {
namespace {

Settings settings_for(unsigned flags, Settings settings) {
  if ((flags & PMFUSE_READ_ONLY) != 0) settings.mount_flags |= ST_RDONLY;
  settings.uses_pivots = (flags & PMFUSE_NO_PIVOTS) == 0;
  return settings;
}

}  // namespace

Outcome<std::unique_ptr<FsContext>> FsContext::open_pool(const std::string& path, unsigned flags) {
  const bool read_only = (flags & PMFUSE_READ_ONLY) != 0;
  std::unique_ptr<FsContext> context(new FsContext);
  context->medium_ = PMFUSE_TRY(open_or_format(path, {.read_only = read_only},
                                               {.root_uid = geteuid(),
                                                .root_gid = getegid(),
                                                .checksums = (flags & PMFUSE_NO_CHECKSUMS) == 0}))
                         .medium;
  MappedMedium& medium = *context->medium_;
  // A child that had the mapping could write to the pool, and would keep it locked.
  if (madvise(const_cast<std::byte*>(medium.bytes_at(0)), medium.size_bytes(), MADV_DONTFORK) != 0)
    return problem(errno, fmt::format("cannot keep {} from child processes", path));

  MountOptions options{.read_only = read_only,
                       .sync = (flags & PMFUSE_SYNC) != 0,
                       .persisters = medium.numa_node_count(),
                       .persister_cpus = medium.near_cpus()};
  if (medium.is_paged()) options.persist_interval = std::chrono::seconds(1);  // As the daemon has.
  Outcome<std::unique_ptr<Volume>> engine = Volume::mount(medium, options);
  if (!engine) return problem(engine.error().error, path + ": " + engine.error().message);
  context->engine_ = *std::move(engine);
  context->vfs_.emplace(*context->engine_, settings_for(flags, {}));
  context->mapping_grants_ =
      std::make_shared<MappingGrants>(*context->engine_, medium, [](Ino /*file*/) {});
  context->reclaimer_.emplace(*context->engine_).start();
  (flags & PMFUSE_PREFAULT) != 0 ? medium.prefault() : medium.start_prefault();
  return context;
}

Outcome<std::unique_ptr<FsContext>> FsContext::attach(const std::string& path, unsigned flags) {
  std::unique_ptr<FsContext> context(new FsContext);
  context->is_read_only_ = (flags & PMFUSE_READ_ONLY) != 0;
  // A file's call through the mount costs a thread and an open.
  const Ownership::Policy policy{.refusal_cost = std::chrono::microseconds(200)};
  Outcome<std::unique_ptr<Attachment>> attached =
      Attachment::attach(path, {.ownership = policy, .guest_socket = &context->guest_socket_});
  if (context->is_guest()) {
    struct stat root {};
    if (stat(path.c_str(), &root) != 0) return tl::unexpected(attached.error());
    context->mounted_root_ = {real_path(path), root.st_dev, root.st_ino};
    return context;
  }
  context->attachment_ = PMFUSE_TRY(std::move(attached));
  Attachment& attachment = *context->attachment_;
  context->mounted_root_ = {attachment.root_path(), attachment.device(), attachment.root()};
  job_control::catch_stop_signals();
  const Settings settings = {.root = attachment.root(),
                             .is_subtree = true,
                             .device = attachment.device(),
                             .kernel = &attachment};
  const Attachment::Call call(attachment);
  if (!call) return problem(ENOTCONN, fmt::format("the daemon of {} has gone", path));
  context->vfs_.emplace(attachment.engine(), settings_for(flags, settings));
  return context;
}

Result<> FsContext::close_file(FileTable::File file) {
  if (!file.direct) return {};
  Result<> closed = call([&]() -> Result<> {
    file.direct.reset();
    return {};
  });
  if (!closed) file.direct->abandon();
  return closed;
}

Result<> FsContext::close() {
  if (!vfs_) return {};
  for (int number = 0; FileTable::Slot* const slot = files_.find(number); ++number) {
    if (slot->file) std::ignore = close_file(std::move(slot->file));
  }
  // If the daemon has gone, the references are abandoned. No data is lost, since every call of a
  // client was durable when it returned.
  const auto destroy_vfs = [&]() -> Result<> {
    vfs_.reset();
    return {};
  };
  if (!call(destroy_vfs)) {
    vfs_->abandon();
    vfs_.reset();
  }
  reclaimer_.reset();
  if (!engine_) return {};
  mapping_grants_->stop();
  medium_->announce(PoolUse::kClosing);
  return engine_->unmount();
}

Result<> FsContext::flush_mappings(Ino file) {
  if (!engine_) return {};
  return file != 0 ? pmfuse::flush_mappings(*engine_, file) : flush_all_mappings(*engine_);
}

const char* FsContext::lack_of_protection() const {
  if (attachment_) return attachment_->lack_of_protection().c_str();
  if (is_guest()) return "";  // The pool is not mapped at all.
  return "protection keys guard only attached coffers, and this is a whole pool";
}

void FsContext::disown() {
  if (std::exchange(is_disowned_, true)) return;
  if (attachment_) attachment_->disown();
  guest_socket_ = Descriptor();
  // The child's copy of the descriptor would keep the pool locked until the child exits.
  if (medium_) ::close(medium_->file().fd());
}

}  // namespace pmfuse::client
