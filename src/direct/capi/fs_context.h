// FsContext is what a pmfuse_fs points to: a Vfs and its open files, over either a pool that this
// process has to itself or a coffer that it has attached to. If the coffer had no room for another
// client, the context is a guest: it has no Vfs, and makes every call through the mount.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "direct/capi/file_table.h"
#include "direct/capi/kernel_fallback.h"
#include "direct/client/attachment.h"
#include "direct/mmap/grants.h"
#include "direct/vfs/vfs.h"
#include "media/device/mapped_medium.h"
#include "pmfuse/pmfuse.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::client {

class FsContext {
 public:
  static Outcome<std::unique_ptr<FsContext>> open_pool(const std::string& path, unsigned flags);
  static Outcome<std::unique_ptr<FsContext>> attach(const std::string& path, unsigned flags);
  ~FsContext() { std::ignore = close(); }
  Result<> close();

  // A pmfuse_fs* is the context's address under another type. of(NULL) is null.
  static FsContext* of(pmfuse_fs* fs) { return reinterpret_cast<FsContext*>(fs); }
  pmfuse_fs* handle() { return reinterpret_cast<pmfuse_fs*>(this); }

  Vfs& vfs() { return *vfs_; }
  FileTable& files() { return files_; }
  // For a caller that is about to lock the slot. In the child of a fork it gives ENOTCONN, since a
  // thread of the parent may have held that lock, and would never release the child's copy.
  Result<FileTable::Slot*> slot_of(int number) {
    if (is_disowned_) return refuse(ENOTCONN);
    FileTable::Slot* const slot = files_.find(number);
    if (slot == nullptr) return refuse(EBADF);
    return slot;
  }
  Attachment* attachment() { return attachment_.get(); }  // Null for a pool or a guest.
  // These three are null unless it has a pool to itself.
  Volume* volume() { return engine_.get(); }
  MappedMedium* medium() { return medium_.get(); }
  const std::shared_ptr<MappingGrants>& mapping_grants() { return mapping_grants_; }
  // What a mount's daemon would do for an fsync, a new name or a sync. 0 means every file.
  Result<> flush_mappings(Ino file = 0);
  bool is_guest() const { return static_cast<bool>(guest_socket_); }
  bool is_read_only() const { return is_read_only_; }
  const MountedRoot& mounted_root() const { return mounted_root_; }  // Not for a pool.
  const char* lack_of_protection() const;

  // Runs `body`, which may use the engine, within an Attachment::Call if the context has one.
  // Gives ENOTCONN if the daemon has gone, or in the child of a fork.
  template <class Body>
  auto call(const Body& body) -> decltype(body()) {
    if (is_disowned_) return refuse(ENOTCONN);
    std::optional<Attachment::Call> in_coffer;
    if (attachment_ && !in_coffer.emplace(*attachment_)) return refuse(ENOTCONN);
    return body();
  }
  Result<> close_file(FileTable::File file);

  // For the child of a fork. The pool still belongs to the parent, and the parent's other threads
  // may have held locks at the fork. So from here on the context must be neither used nor
  // destroyed.
  void disown();
  bool is_disowned() const { return is_disowned_; }

 private:
  FsContext() = default;

  bool is_disowned_ = false;
  bool is_read_only_ = false;
  MountedRoot mounted_root_;
  Descriptor guest_socket_;
  std::unique_ptr<Attachment> attachment_;
  std::unique_ptr<MappedMedium> medium_;
  std::unique_ptr<Volume> engine_;
  std::optional<ReclaimThread> reclaimer_;
  std::shared_ptr<MappingGrants> mapping_grants_;
  std::optional<Vfs> vfs_;
  FileTable files_;
};

}  // namespace pmfuse::client
