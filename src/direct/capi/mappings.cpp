// The C API's mappings. They belong to the process, and so outlive their file and their pmfuse_fs.
#include "direct/capi/mappings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <shared_mutex>

#include "direct/capi/boundary.h"
#include "direct/capi/fs_context.h"
#include "direct/capi/kernel_fallback.h"
#include "direct/mmap/mount_source.h"

namespace pmfuse::client {
namespace {

constinit Lock mapping_lock;  // See map_on_mount().

// Never destroyed, since other threads may still run during exit.
MappingTable& mapping_table() {
  static auto* const table = new MappingTable;
  return *table;
}

// A file of a pool that this process has to itself. The C API cannot grow a mapping, so all that is
// left to do is to tell of its end.
class PoolSource final : public MappingSource {
 public:
  PoolSource(std::weak_ptr<MappingGrants> grants, Ino ino)
      : MappingSource(/*is_open_for_writing=*/false), grants_(std::move(grants)), ino_(ino) {}
  ~PoolSource() override {
    if (::getpid() != process_) return;  // The volume is the parent's.
    if (const std::shared_ptr<MappingGrants> grants = grants_.lock()) grants->settle(ino_);
  }

  Outcome<Grant> grant(FileRange /*range*/, bool /*is_writable*/) override {
    return problem(EOPNOTSUPP, "a mapping of the C API cannot change");
  }

 private:
  const std::weak_ptr<MappingGrants> grants_;
  const Ino ino_;
  const pid_t process_ = ::getpid();
};

Outcome<void*> map_in_pool(FsContext& context, const OpenFile& file, const MapArguments& call) {
  MappingGrants& grants = *context.mapping_grants();
  Volume& volume = *context.volume();
  PMFUSE_TRY(call.check(file.flags()));
  if (file.type() != S_IFREG) return problem(ENODEV, "only a regular file can be mapped");
  if ((call.flags & MAP_SHARED) == 0)
    return problem(EOPNOTSUPP, "a private mapping needs the kernel, and so a mount");
  PMFUSE_TRY(grants.check_pool());
  const MappingWish wish{call.range(), grants.granule_bytes(), call.is_writable()};
  PMFUSE_TRY(check_mapping(volume, file.ino(), wish));
  const auto source = std::make_shared<PoolSource>(context.mapping_grants(), file.ino());
  const std::uint64_t token = grants.new_token();
  Grant grant = PMFUSE_TRY(Grant::open(context.medium()->file(), token, call.is_writable()));
  grant.flushes_caches = context.medium()->flush_mode() == FlushMode::kCacheLine;
  PMFUSE_TRY(grants.add(file.ino(), token, wish, [] { return false; }));
  PMFUSE_TRY(grant.collect(wish.range, [&](FileRange rest) {
    constexpr std::size_t kPiecesAtOnce = 1024;
    return find_mapped_pieces(volume, file.ino(), rest, kPiecesAtOnce).map_error(plain_problem);
  }));
  return mapping_table().map(call, std::move(grant), source);
}

Outcome<void*> map_descriptor(int fd, const MapArguments& call) {
  MountMapResult direct;
  if ((call.flags & MAP_SHARED) != 0) {
    direct = map_on_mount(mapping_table(), fd, call, {});
  } else {
    announce_private_mapping(fd);
  }
  if (direct.mapped) return *std::move(direct.mapped);
  if ((call.flags & MAP_SYNC) != 0 && !direct.reason.empty())
    return problem(EOPNOTSUPP, direct.reason);
  const auto map = [&] {
    return ::mmap(call.address, call.bytes, call.protection, call.flags, fd,
                  static_cast<off_t>(call.offset));
  };
  Result<void*> mapped;
  if ((call.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED) {
    mapped = mapping_table().replace(call.address, call.bytes, map);
  } else if (mapped = map(); mapped == MAP_FAILED) {
    mapped = refuse(errno);
  }
  return mapped.map_error(plain_problem);
}

Outcome<void*> map_file(FsContext& context, int number, const MapArguments& call) {
  const int type = call.flags & MAP_TYPE;
  if ((call.flags & MAP_ANONYMOUS) != 0 ||
      (type != MAP_SHARED && type != MAP_SHARED_VALIDATE && type != MAP_PRIVATE)) {
    return problem(EINVAL);
  }
  const Result<FileTable::Slot*> slot = context.slot_of(number);
  if (!slot) return problem(slot.error());
  const std::shared_lock guard((*slot)->lock);
  const FileTable::File& file = (*slot)->file;
  if (!file) return problem(EBADF);
  const std::scoped_lock lock(mapping_lock);
  if (!file.direct) return map_descriptor(file.mounted.get(), call);
  if (context.attachment() == nullptr) return map_in_pool(context, *file.direct, call);
  Outcome<void*> mapped;
  const Result<long> opened =
      through_mount(*context.attachment(), *file.direct, /*moves_offset=*/false, [&](int fd) {
        mapped = map_descriptor(fd, call);
        return 0;
      });
  if (!opened) return problem(opened.error());
  return mapped;
}

}  // namespace

void lock_mappings() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mapping_lock.lock();
  mapping_table().lock.lock();
}

void forget_missing_mappings() { mapping_table().forget_missing(); }

void unlock_mappings() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mapping_table().lock.unlock();
  mapping_lock.unlock();
}

}  // namespace pmfuse::client

using namespace pmfuse;
using namespace pmfuse::client;

void* pmfuse_mmap(pmfuse_fs* fs, void* address, size_t size, int protection, int flags, int file,
                  off_t offset) {
  void* const mapped = at_boundary<void*>([&]() -> Outcome<void*> {
    if (fs == nullptr) return problem(EBADF);
    return map_file(*FsContext::of(fs), file,
                    {address, size, protection, flags, static_cast<std::uint64_t>(offset)});
  });
  return mapped != nullptr ? mapped : MAP_FAILED;
}

int pmfuse_munmap(void* address, size_t size) {
  return at_boundary<int>([&] { return mapping_table().unmap(address, size); });
}

int pmfuse_msync(void* address, size_t size, int flags) {
  return at_boundary<int>([&] { return mapping_table().sync(address, size, flags); });
}
