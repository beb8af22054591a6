#include "direct/client/attachment.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "control/client.h"
#include "direct/client/client_engine.h"
#include "direct/client/connection.h"
#include "direct/client/mount_watch.h"
#include "direct/client/protection_key.h"
#include "media/device/grow_limit.h"
#include "media/device/pool_file.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// The attachment whose protection key this thread has open. A key's state is itself per thread.
thread_local const Attachment* called = nullptr;
// The running call has looked for changes to the mounts, which it need do only once.
thread_local bool has_seen_mounts = false;

}  // namespace

struct Attachment::Parts {
  // Maps an extent of the coffer when it is first met. The caller has the key open.
  bool discover(std::uint32_t extent) {
    const std::scoped_lock lock(mapping_lock);
    const CofferId owner = owner_of(extent);
    if (owner == kFreeExtent) return false;
    const bool is_mapped = owners.get()[extent] != 0;
    if (!is_mapped && (identity_of(medium->file().fd()) != pool_identity ||
                       !medium->map_extent(extent, key.number()))) {
      log(LogLevel::kError, "cannot map more of {}: {}", root_path, error_text(errno));
      throw CallAborted{};  // It is no damage, and the call has changed nothing.
    }
    owners.get()[extent] = owner;
    return true;
  }

  // As in the extent table, but another coffer's extent counts as free.
  CofferId owner_of(std::uint32_t extent) const {
    const std::uint16_t state = block->hints()[extent];
    if ((state & SharedBlock::kOwned) == 0) return kFreeExtent;
    return (state & SharedBlock::kWhole) != 0 ? coffer + kWholeExtent : coffer;
  }

  // Makes a pointer into an extent that has gone back to the pool damage again. The extent stays
  // mapped, since a thread that has just freed its last page may still read its map.
  void follow_daemon() {
    const std::uint32_t count = block->header().change_count;
    if (count == seen_change_count.load(std::memory_order_acquire)) [[likely]]
      return;
    const std::scoped_lock lock(mapping_lock);
    for (const std::uint32_t extent : block->listed_extents()) {
      if (owners.get()[extent] != 0) owners.get()[extent] = owner_of(extent);
    }
    engine->set_atime(block->header().atime);
    seen_change_count.store(count, std::memory_order_release);
  }

  template <class Block>
  Outcome<SharedMemory> map_with_key(Descriptor file, const AttachReply& reply) const;
  Outcome<> start_engine(AttachResult attached, const Ownership::Policy& policy);
  void hold_root();
  const Membership& member() const { return engine->member(); }

  std::string root_path;
  struct stat root_status {};
  CofferId coffer = 0;
  ClientConfig rules{};

  // In this order, so that the engine goes first and the key last.
  ProtectionKey key;
  Descriptor socket;
  MountWatch mounts;
  std::optional<DaemonLiveness> liveness;
  std::unique_ptr<MappedMedium> medium;
  std::pair<dev_t, ino_t> pool_identity;
  Lock mapping_lock;
  std::atomic<std::uint32_t> seen_change_count{0};
  // By extent: what owner_of() last gave, or 0 if it is not mapped. From calloc,
  // so that only the entries in use take memory.
  std::unique_ptr<std::atomic<CofferId>, decltype(&std::free)> owners{nullptr, &std::free};
  std::optional<SharedBlock> block;
  std::optional<RemoteDaemonService> daemon;
  std::optional<ClientEngine> engine;
  std::optional<Ownership> ownership;
  Lock token_lock;  // A client has one ReopenToken.
};

template <class Block>
Outcome<SharedMemory> Attachment::Parts::map_with_key(Descriptor file,
                                                      const AttachReply& reply) const {
  Result<SharedMemory> memory = SharedMemory::map_parts(
      std::move(file), Block::parts_for(reply.limit_bytes), Block::parts_for(reply.reach_bytes));
  if (!memory) return cannot_attach(root_path, memory.error(), error_text(memory.error()));
  memory->close_file();  // The mapping alone keeps it open, and so tells the daemon that we live.
  if (key.number() >= 0 && ::pkey_mprotect(memory->bytes().data(), memory->bytes().size(),
                                           PROT_READ | PROT_WRITE, key.number()) != 0) {
    return cannot_attach(root_path, ENOMEM, error_text(ENOMEM));
  }
  return *std::move(memory);
}

// The root can be found by its number, since the caller has it open through the mount.
void Attachment::Parts::hold_root() {
  const Result<Stat> root = engine->hold(root_status.st_ino);
  if (!root) throw CallAborted{root.error()};
}

Outcome<> Attachment::Parts::start_engine(AttachResult attached, const Ownership::Policy& policy) {
  const PmSuperblock& superblock = attached.reply.superblock;
  const std::uint64_t reach_bytes = attached.reply.reach_bytes;
  auto& [block_file, mount_file, liveness_file] = attached.files;
  socket = std::move(attached.socket);
  Result<DaemonLiveness> watched = DaemonLiveness::watch(liveness_file);
  if (!watched) return cannot_attach(root_path, watched.error(), error_text(watched.error()));
  liveness = *std::move(watched);
  block.emplace(PMFUSE_TRY(map_with_key<SharedBlock>(std::move(block_file), attached.reply)),
                reach_bytes);
  MountBlock mount(PMFUSE_TRY(map_with_key<MountBlock>(std::move(mount_file), attached.reply)));
  owners.reset(static_cast<std::atomic<CofferId>*>(
      std::calloc(reach_bytes / kExtentBytes, sizeof(CofferId))));
  if (!owners) return cannot_attach(root_path, ENOMEM, error_text(ENOMEM));

  const Pool whole(*medium, superblock, {&mount.header().pool_bytes, reach_bytes});
  const Pool pool(whole, coffer, owners.get(),
                  [this](std::uint32_t extent) { return discover(extent); });
  daemon.emplace(socket, *liveness);
  int error = 0;
  const job_control::RunningCall running;
  key.open();
  try {
    seen_change_count = block->header().change_count.load();
    engine.emplace(
        Membership{pool, block->alias(), std::move(mount), attached.reply.number, *daemon},
        MountOptions{.commit = rules.commit,
                     .atime = block->header().atime,
                     .separate_heads = rules.separate_heads,
                     .hot_extensions = rules.hot_extensions.data(),
                     .cold_extensions = rules.cold_extensions.data()});
    hold_root();
    ownership.emplace(member(), *daemon, policy);
  } catch (const Damage&) {
    error = EIO;
  } catch (const CallAborted& aborted) {
    error = aborted.error;
  }
  key.close();
  if (error == 0) return {};
  if (error == EIO)
    return cannot_attach(root_path, EIO, "it is damaged; run 'pmfusectl coffer check --repair'");
  return cannot_attach(root_path, ENOMEM, "it cannot be mapped; use the mount");
}

Outcome<std::vector<std::string>> find_coffers_below(const std::string& directory) {
  std::vector<std::string> paths =
      split(PMFUSE_TRY(ask_daemon(directory, {kDirectCoffersCommand})), '\0');
  for (std::string& path : paths) path.insert(0, directory == "/" ? "" : directory);
  return paths;
}

Outcome<std::unique_ptr<Attachment>> Attachment::attach(const std::string& path,
                                                        const AttachOptions& options) {
  const Endpoint endpoint = PMFUSE_TRY(ask_endpoint(path));
  auto parts = std::make_unique<Parts>();
  parts->root_path = real_path(path);
  parts->coffer = endpoint.coffer;
  const Descriptor root(::open(parts->root_path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!root || ::fstat(root.get(), &parts->root_status) != 0)
    return cannot_attach(path, errno, error_text(errno));
  PMFUSE_TRY(parts->mounts.start(parts->root_path, parts->root_status.st_dev));

  // Its lock comes before the daemon's word, so no later daemon can overlook this process.
  job_control::watch_calls();
  OpenOptions opening{.as_client = true};
  Outcome<PoolFile> file = PoolFile::open(endpoint.pool, opening);
  if (!file) return cannot_attach(path, file.error().error, file.error().message);
  if (file->alignment_bytes() > kExtentBytes) {
    return cannot_attach(path, EOPNOTSUPP,
                         "its device cannot be mapped 2 MiB at a time; use the mount");
  }
  if (Descriptor high = copy_high(file->fd())) file->replace_descriptor(std::move(high));
  parts->pool_identity = identity_of(file->fd());
  AttachResult attached =
      PMFUSE_TRY(ask_to_join(path, endpoint, file->fd(), options.may_wait, wanted_reach(*file)));
  if (attached.reply.error == EUSERS) {
    if (options.guest_socket != nullptr) *options.guest_socket = std::move(attached.socket);
    return cannot_attach(path, EUSERS,
                         fmt::format("it has {} clients already; use the mount", kClientsMax - 1));
  }
  if (attached.reply.device != parts->root_status.st_dev)
    return cannot_attach(path, ESTALE, "another mount's daemon has answered; use the mount");

  file->expect_size(attached.reply.reach_bytes);
  const ClientConfig& rules = parts->rules = attached.reply.rules;
  if (rules.bad_block_count > rules.bad_blocks.size())
    return cannot_attach(path, EIO, "its device has too many bad blocks; use the mount");
  opening.flush = rules.flush;
  opening.write_split = rules.write_split;
  opening.bad_blocks.assign(rules.bad_blocks.data(),
                            rules.bad_blocks.data() + rules.bad_block_count);
  parts->medium = PMFUSE_TRY(MappedMedium::map(*std::move(file), opening));
  PMFUSE_TRY(parts->start_engine(std::move(attached), options.ownership));
  return std::unique_ptr<Attachment>(new Attachment(std::move(parts)));
}

Attachment::Attachment(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Attachment::~Attachment() {
  if (!parts_) return;
  parts_->engine.reset();
  parts_->block.reset();
  parts_->medium.reset();
  ClientReply none{};
  if (parts_->daemon->is_alive() &&
      send_message(parts_->socket.get(), ClientRequest{ClientRequest::kLeave}))
    receive_message(parts_->socket.get(), none);
}

Attachment::Call::Call(Attachment& attachment) : attachment_(attachment) {
  if (called == &attachment) return;
  running_.emplace();
  called = &attachment;
  has_seen_mounts = false;
  attachment.parts_->key.open();
  attachment.parts_->follow_daemon();
}

Attachment::Call::~Call() {
  if (!running_) return;
  attachment_.parts_->key.close();
  called = nullptr;
}

Attachment::Call::operator bool() const {
  const Parts& parts = *attachment_.parts_;
  return parts.daemon->is_alive() && !parts.member().record().is_cut_off;
}

Engine& Attachment::engine() { return *parts_->engine; }
bool Attachment::may_share() const { return parts_->engine->may_share(); }
Ino Attachment::root() const { return parts_->root_status.st_ino; }
const std::string& Attachment::root_path() const { return parts_->root_path; }
dev_t Attachment::device() const { return parts_->root_status.st_dev; }
const std::string& Attachment::lack_of_protection() const { return parts_->key.lack(); }

bool Attachment::holds(Ino ino) const {
  return parts_->member().is_kernels(parts_->member().pool.offset_of(ino));
}

bool Attachment::may_change_content(Ino ino) const { return parts_->ownership->is_ours(ino); }

bool Attachment::may_have_dirty_pages(Ino file) const {
  const Membership& member = parts_->member();
  const Offset inode = member.pool.offset_of(file);
  return member.may_have_dirty_pages(inode) || member.mount.mapped().has(inode);
}

bool Attachment::claim(Ino directory, Ino file, bool has_own_open, std::size_t bytes) {
  return parts_->ownership->claim(directory, file, has_own_open, bytes);
}

Ino Attachment::moved_to(Ino ino) const {
  const Membership& member = parts_->member();
  const Offset directory = member.entry(member.pool.offset_of(ino)).moved_to;
  return directory != 0 ? member.pool.ino_of(directory) : Ino{};
}

MountWatch& Attachment::current_mounts() {
  if (!std::exchange(has_seen_mounts, true)) parts_->mounts.refresh(parts_->member().mount);
  return parts_->mounts;
}

unsigned long Attachment::mount_flags() { return current_mounts().flags(); }

bool Attachment::meets_mount_point(std::string_view path) {
  return current_mounts().meets_mount_point(path);
}

std::uint64_t Attachment::mount_change_count() { return current_mounts().change_count(); }

void Attachment::count_writers(int change) { parts_->member().record().writers += change; }

Result<> Attachment::with_client_name(Ino ino, absl::FunctionRef<void(const ClientName&)> look_up) {
  ClientName name{ino};
  if (TEMP_FAILURE_RETRY(::getrandom(&name.token, sizeof name.token, 0)) < 0) return refuse(errno);
  name.token |= 1;  // 0 means none.
  // The kernel tells the daemon the file-system uid, and only a refused change reads that.
  const auto uid = static_cast<std::uint32_t>(::syscall(SYS_setfsuid, -1));
  const auto set_token = [&](std::uint64_t value) {
    parts_->key.open();
    ReopenToken& token = parts_->member().record().reopen_token;
    token.ino = ino;
    token.uid = uid;
    token.value = value;
    parts_->key.close();
  };
  const std::scoped_lock lock(parts_->token_lock);
  set_token(name.token);
  look_up(name);
  set_token(0);  // The lookup may not have reached the daemon.
  return {};
}

std::array<int, 3> Attachment::descriptors() const {
  return {parts_->socket.get(), parts_->medium->file().fd(), parts_->mounts.table.get()};
}

Result<> Attachment::renumber(int descriptor) {
  const std::scoped_lock lock(parts_->daemon->socket_lock, parts_->mapping_lock,
                              parts_->mounts.lock);
  Descriptor copy = copy_high(descriptor);
  if (!copy) return refuse(errno);
  if (descriptor == parts_->socket.get()) {
    parts_->socket = std::move(copy);
  } else if (descriptor == parts_->mounts.table.get()) {
    parts_->mounts.table = std::move(copy);
  } else {
    parts_->medium->file().replace_descriptor(std::move(copy));
  }
  return {};
}

// The rest is left as it is: another thread may have held its locks, and where the parent has its
// extents, the child may by now have something else.
void Attachment::disown() {
  Parts* const parts = parts_.release();
  if (parts == nullptr) return;
  job_control::forget_all();
  parts->socket = Descriptor();
  parts->mounts.table = Descriptor();
  parts->medium->file().replace_descriptor(Descriptor());
  parts->key.free();
}

}  // namespace pmfuse
