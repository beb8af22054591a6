// Keeps the kernel's side of a mount alive until it has handed over all stores through mappings.
//
// Before Linux 6.16, munmap only queues a file's dirty pages, and the last unmount throws the queue
// away. The file's RELEASE follows its last page, so until then the daemon holds the mount itself:
//
// - If it may, through a second mount that is attached nowhere. Unmounting is not affected.
// - Otherwise through a descriptor, from the first dirty page on. An unmount then gives EBUSY for
//   as long as the pages take to arrive.
#pragma once

#include <sys/types.h>

#include <mutex>
#include <string>

#include "base/descriptor.h"

namespace pmfuse {

class Handover;

class MountPin {
 public:
  // Until this is called, the pin does nothing.
  void start(const std::string& mount_point, dev_t device);

  // A file that could be mapped for writing is opened, or released.
  void add_file();
  void remove_file(bool had_writeback);
  void note_first_writeback();

  // Has POLLPRI when the mount table changes, after which check_mount_table() is due. May be -1.
  int mount_table_fd() const { return mount_table_.get(); }
  void check_mount_table();
  // Lets go for good.
  void stop();

  void carry(Handover& handover);

 private:
  Descriptor if_ours(int fd) const;
  void let_go_if_unused();

  std::string mount_point_;
  dev_t device_ = 0;
  bool is_started_ = false;  // These and the next two are set before any request is served.
  bool is_second_mount_ = false;
  Descriptor mount_table_;

  std::mutex mutex_;  // Guards the rest.
  Descriptor pin_;
  unsigned files_ = 0;
  unsigned files_with_writeback_ = 0;
  bool is_unmounted_ = false;
};

}  // namespace pmfuse
