// What a workload sees of a file system. Each workload is written once against this, and runs on
// a mounted directory, on the engine in process, or on the libpmemobj baseline.
//
// Every call is thread-safe. A call that fails throws Failure: no timing survives an error. A file
// must be closed before its name is removed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "media/medium.h"

namespace pmfuse::bench {

class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws "`action` `subject`: the text of `error`".
[[noreturn]] void fail(int error, std::string_view action, std::string_view subject = {});

// Asks the run to end; safe in a signal handler. Long loops then throw Failure, and so clean up.
void interrupt();
bool is_interrupted();
void stop_if_interrupted();

template <class T>
T must(Result<T>&& result, std::string_view action, std::string_view subject = {}) {
  if (!result) [[unlikely]]
    fail(result.error(), action, subject);
  return unwrap(std::move(result));
}

template <class T>
T must(Outcome<T>&& outcome) {
  if (!outcome) throw Failure(outcome.error().message);
  return unwrap(std::move(outcome));
}

// An open file or directory.
enum class Handle : std::uint64_t {};

// What a file system has sent to its medium.
struct Traffic {
  MediumCounts medium;
  std::uint64_t backlog_waits = 0;
};

class FileSystem {
 public:
  using Name = const std::string&;
  using Visit = absl::FunctionRef<void(std::string_view name, bool is_directory)>;

  FileSystem() = default;
  virtual ~FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;

  virtual Handle root() = 0;  // Stays open.
  virtual Handle open_directory(Handle directory, Name name) = 0;
  virtual Handle open(Handle directory, Name name) = 0;
  virtual Handle create(Handle directory, Name name) = 0;  // The name must be new.
  virtual void close(Handle handle) = 0;

  virtual void mkdir(Handle directory, Name name) = 0;
  virtual void rmdir(Handle directory, Name name) = 0;
  virtual void unlink(Handle directory, Name name) = 0;
  // A regular file replaces any file that has the new name. A directory needs a free one.
  virtual void rename(Handle from, Name from_name, Handle to, Name to_name) = 0;
  // Returns the size. `path` may have several components.
  virtual std::uint64_t stat(Handle directory, Name path) = 0;
  // So may these paths. Unless a system walks them itself, each directory on the way is opened.
  virtual Handle open_path(Handle directory, Name path);
  virtual void chmod(Handle directory, Name path, std::uint32_t permissions) = 0;
  // Leaves out "." and "..". `visit` must not call the file system.
  virtual void list(Handle directory, Visit visit) = 0;
  // Where there are no coffers, a directory stands in. Deleting takes all that is in it.
  virtual void create_coffer(Handle directory, Name name) { mkdir(directory, name); }
  virtual void delete_coffer(Handle directory, Name name);

  virtual std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) = 0;
  virtual void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) = 0;
  virtual void truncate(Handle file, std::uint64_t size_bytes) = 0;
  virtual void fsync(Handle file) = 0;
  // Makes the next read reach the file system, if there is a cache in front of it.
  virtual void drop_cache(Handle /*file*/) {}

  // If so, the child of a fork can join, and then use the directories that were open.
  virtual bool serves_many_processes() const { return false; }
  virtual void join_from_child() {}
  // For such a system. Writes go to the end of the file, whatever their offset.
  virtual Handle open_to_append(Handle /*directory*/, Name name) {
    fail(ENOTSUP, "append to", name);
  }

  // Makes everything durable.
  virtual void drain() = 0;
  virtual std::optional<Traffic> traffic() { return std::nullopt; }
};

// Closes a handle at the end of its scope.
class Opened {
 public:
  Opened(FileSystem& fs, Handle handle) : fs_(&fs), handle_(handle) {}
  Opened(Opened&& other) noexcept
      : fs_(std::exchange(other.fs_, nullptr)), handle_(other.handle_) {}
  ~Opened() {
    if (fs_ != nullptr) fs_->close(handle_);
  }
  operator Handle() const { return handle_; }  // NOLINT(google-explicit-constructor)

 private:
  FileSystem* fs_;
  Handle handle_;
};

// Removes the directory `name` and all that is in it.
void remove_tree(FileSystem& fs, Handle parent, const std::string& name);

// Takes the first component off `path`.
inline std::string_view take_component(std::string_view& path) {
  const std::string_view first = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), first.size() + 1));
  return first;
}

}  // namespace pmfuse::bench
