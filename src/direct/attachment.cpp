#include "direct/attachment.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdlib>
#include <mutex>

#include "base/log.h"
#include "control/client.h"
#include "direct/joining.h"
#include "direct/protection_key.h"
#include "engine/clients.h"
#include "media/pool_file.h"

namespace pmfuse {
namespace {

// The attachment that this thread is in a call to.
thread_local const Attachment* called = nullptr;

}  // namespace

struct Attachment::Parts {
  // Maps an extent of the coffer when it is first met. The caller has the key open.
  bool discover(std::uint32_t extent) {
    if ((hints[extent] & SharedBlock::kOwned) == 0) return false;
    const std::scoped_lock lock(mapping_lock);
    if (owners.get()[extent] == coffer) return true;
    if (identity_of(medium->file().fd()) != pool_identity ||
        !medium->map_extent(extent, key.number())) {
      log(LogLevel::kError, "cannot map more of {}: {}", root_path, error_text(errno));
      throw DaemonGone{};  // It is no damage, and the call has changed nothing.
    }
    owners.get()[extent] = coffer;
    return true;
  }

  Outcome<> start_engine(Admission admission);

  std::string root_path;
  struct stat root_status {};
  struct statvfs mount_status {};
  CofferId coffer = 0;
  HouseRules rules{};

  // In this order, so that the engine goes first and the key last.
  ProtectionKey key;
  Descriptor socket;
  std::optional<Pulse> pulse;
  std::unique_ptr<MappedMedium> medium;
  std::pair<dev_t, ino_t> pool_identity;
  Lock mapping_lock;
  // From calloc, so that only the entries in use take memory.
  std::unique_ptr<std::atomic<CofferId>, decltype(&std::free)> owners{nullptr, &std::free};
  const std::atomic<std::uint16_t>* hints = nullptr;
  RemoteSteward* steward = nullptr;
  Sharing* sharing = nullptr;
  std::unique_ptr<Engine> engine;
  std::uint64_t secret = 0;
};

Outcome<> Attachment::Parts::start_engine(Admission admission) {
  const PmSuperblock& superblock = admission.welcome.superblock;
  socket = std::move(admission.socket);
  Result<Pulse> watched = Pulse::watch(admission.files[1]);
  if (!watched) return cannot_attach(root_path, watched.error(), error_text(watched.error()));
  pulse = *std::move(watched);
  Result<SharedBlock> block =
      SharedBlock::map(std::move(admission.files[0]), superblock.size_bytes);
  if (!block) return cannot_attach(root_path, block.error(), error_text(block.error()));
  block->close_file();  // The mapping alone keeps it open, and so tells the daemon that we live.
  secret = block->header().secret;
  hints = block->hints();
  owners.reset(static_cast<std::atomic<CofferId>*>(
      std::calloc(superblock.size_bytes / kExtentBytes, sizeof(CofferId))));
  if (!owners ||
      (key.number() >= 0 && ::pkey_mprotect(block->bytes().data(), block->bytes().size(),
                                            PROT_READ | PROT_WRITE, key.number()) != 0)) {
    return cannot_attach(root_path, ENOMEM, error_text(ENOMEM));
  }

  const Pool pool(*medium, superblock, coffer, owners.get(),
                  [this](std::uint32_t extent) { return discover(extent); });
  auto remote = std::make_unique<RemoteSteward>(socket, *pulse);
  steward = remote.get();
  auto joined = std::make_unique<Sharing>(pool, *std::move(block), admission.welcome.number,
                                          std::move(remote));
  sharing = joined.get();
  Outcome<> started;
  key.open();
  try {
    engine = join_coffer(std::move(joined), {.atime = rules.atime,
                                             .separate_heads = rules.separate_heads,
                                             .hot_extensions = rules.hot_extensions.data(),
                                             .cold_extensions = rules.cold_extensions.data()});
  } catch (const Damage&) {
    started = cannot_attach(root_path, EIO, "it is damaged; run 'pmfusectl coffer check --repair'");
  } catch (const DaemonGone&) {
    started = cannot_attach(root_path, ENOMEM, "it cannot be mapped; use the mount");
  }
  key.close();
  return started;
}

Outcome<std::vector<std::string>> find_direct_coffers(const std::string& mount_point) {
  std::vector<std::string> paths =
      split(PMFUSE_TRY(ask_daemon(mount_point, {kDirectCoffersCommand})), '\0');
  const std::string prefix = mount_point == "/" ? "" : mount_point;
  for (std::string& path : paths) {
    if (path == "/" && !prefix.empty()) path.clear();
    path.insert(0, prefix);
  }
  return paths;
}

Outcome<std::unique_ptr<Attachment>> Attachment::attach(const std::string& path) {
  const Directions directions = PMFUSE_TRY(ask_directions(path));
  auto parts = std::make_unique<Parts>();
  parts->root_path = real_path(path);
  parts->coffer = directions.coffer;
  if (::stat(parts->root_path.c_str(), &parts->root_status) != 0 ||
      ::statvfs(parts->root_path.c_str(), &parts->mount_status) != 0) {
    return cannot_attach(path, errno, error_text(errno));
  }

  // Its lock comes before the daemon's word, so no later daemon can overlook this process.
  OpenOptions options{.as_client = true};
  Outcome<PoolFile> file = PoolFile::open(directions.pool, options);
  if (!file) return cannot_attach(path, file.error().error, file.error().message);
  if (file->alignment_bytes() > kExtentBytes) {
    return cannot_attach(path, EOPNOTSUPP,
                         "its device cannot be mapped 2 MiB at a time; use the mount");
  }
  if (Descriptor high = copy_high(file->fd())) file->replace_descriptor(std::move(high));
  parts->pool_identity = identity_of(file->fd());
  Admission admission = PMFUSE_TRY(ask_to_join(path, directions, file->fd()));

  parts->rules = admission.welcome.rules;
  options.flush = parts->rules.flush;
  options.write_split = parts->rules.write_split;
  parts->medium = PMFUSE_TRY(MappedMedium::map(*std::move(file), options));
  PMFUSE_TRY(parts->start_engine(std::move(admission)));
  return std::unique_ptr<Attachment>(new Attachment(std::move(parts)));
}

Attachment::Attachment(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Attachment::~Attachment() {
  if (!parts_) return;
  parts_->engine->abandon();
  parts_->medium.reset();
  ErrandResult none{};
  if (parts_->pulse->is_beating() && send_message(parts_->socket.get(), Errand{Errand::kLeave}))
    receive_message(parts_->socket.get(), none);
}

Attachment::Call::Call(Attachment& attachment)
    : attachment_(attachment), is_outermost_(std::exchange(called, &attachment) != &attachment) {
  if (is_outermost_) attachment.parts_->key.open();
  sitting_.emplace(attachment.parts_->sharing);
}

Attachment::Call::~Call() {
  if (!is_outermost_) return;
  sitting_.reset();
  attachment_.parts_->key.close();
  called = nullptr;
}

Engine& Attachment::engine() { return *parts_->engine; }
Ino Attachment::root() const { return parts_->root_status.st_ino; }
const std::string& Attachment::root_path() const { return parts_->root_path; }
dev_t Attachment::device() const { return parts_->root_status.st_dev; }
unsigned long Attachment::mount_flags() const { return parts_->mount_status.f_flag; }
const std::string& Attachment::lack_of_protection() const { return parts_->key.lack(); }
std::uint64_t Attachment::secret() const { return parts_->secret; }

std::uint64_t Attachment::approach_version() const {
  return parts_->sharing->block.header().approach_version;
}

std::array<int, 2> Attachment::descriptors() const {
  return {parts_->socket.get(), parts_->medium->file().fd()};
}

Result<> Attachment::renumber(int descriptor) {
  const std::scoped_lock lock(parts_->steward->line_lock, parts_->mapping_lock);
  Descriptor copy = copy_high(descriptor);
  if (!copy) return refuse(errno);
  if (descriptor == parts_->socket.get()) {
    parts_->socket = std::move(copy);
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
  parts->socket = Descriptor();
  parts->medium->file().replace_descriptor(Descriptor());
  parts->key.free();
}

}  // namespace pmfuse
