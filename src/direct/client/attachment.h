// A process's place in a coffer of a mounted pool: its mappings, its protection key, its
// connection to the daemon, and an engine that runs on the coffer in this process.
#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "control/client_names.h"
#include "core/fs/engine.h"
#include "direct/client/job_control.h"
#include "direct/client/ownership.h"
#include "direct/vfs/kernel_view.h"

namespace pmfuse {

// The absolute paths of the coffers below a directory of a mount. EACCES unless the caller may be
// able to open the pool.
Outcome<std::vector<std::string>> find_coffers_below(const std::string& directory);

class MountWatch;

struct AttachOptions {
  Ownership::Policy ownership;
  bool may_wait = true;  // For a coffer that is being checked.
  // After EUSERS this gets a socket. While that is open, the coffer stays in sync mode.
  Descriptor* guest_socket = nullptr;
};

class Attachment final : public client::KernelView {
 public:
  // Joins the coffer that has the directory `path`, which becomes the root. EACCES unless the
  // caller can open the pool for writing, EUSERS if the coffer has all the clients it can take.
  // Starts no thread.
  static Outcome<std::unique_ptr<Attachment>> attach(const std::string& path,
                                                     const AttachOptions& options = {});
  // No call may be running. The daemon takes back the references that are left.
  ~Attachment() override;

  // Opens the protection key on this thread, and holds back Ctrl-Z (job_control.h). Every use of
  // engine() must lie within one. Calls nest for one attachment, but not across two. Keep it short,
  // and do not use the mount meanwhile, nor run the program's code.
  class Call {
   public:
    explicit Call(Attachment& attachment);
    ~Call();
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    // False once the daemon has died, has unmounted or has cut this client off. The call must then
    // fail with ENOTCONN.
    explicit operator bool() const;

   private:
    Attachment& attachment_;
    std::optional<job_control::RunningCall> running_;  // Only for the outermost call.
  };

  // It knows no inode outside the coffer.
  Engine& engine();
  Ino root() const;                      // Always held.
  const std::string& root_path() const;  // Absolute, with no symlink, as it was at attach().
  dev_t device() const;                  // The mount's st_dev.
  // Why stray writes are not stopped, or empty if a protection key stops them.
  const std::string& lack_of_protection() const;

  // Each of these is for use within a Call.
  bool holds(Ino ino) const override;
  bool may_change_content(Ino ino) const override;
  bool may_have_dirty_pages(Ino file) const override;
  bool claim(Ino directory, Ino file = 0, bool has_own_open = false,
             std::size_t bytes = 0) override;
  Ino moved_to(Ino ino) const override;
  unsigned long mount_flags() override;
  bool meets_mount_point(std::string_view path) override;
  void count_writers(int change) override;
  bool may_share() const;  // If not, the engine's copy_range() only copies.
  // Rises whenever a mount has changed, after which root_path() may no longer lead here.
  std::uint64_t mount_change_count();

  // Outside a Call. Runs `look_up` with a name that is good for one lookup by this thread's user,
  // and only until it returns. This process must hold the inode.
  Result<> with_client_name(Ino ino, absl::FunctionRef<void(const ClientName&)> look_up);

  // The descriptors that it needs. They have high numbers, and close on exec.
  std::array<int, 3> descriptors() const;
  // Gives one of them another number, for a program that wants this one.
  Result<> renumber(int descriptor);
  // Call in the child of a fork, which inherits no mapping. Afterwards only destruction is allowed.
  void disown();

 private:
  struct Parts;
  explicit Attachment(std::unique_ptr<Parts> parts);

  MountWatch& current_mounts();

  std::unique_ptr<Parts> parts_;
};

}  // namespace pmfuse
