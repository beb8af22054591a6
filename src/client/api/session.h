// What a pmfuse_fs is: a FileSystem and its open files, over either a pool that this process has to
// itself or a direct coffer that it has joined.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/api/file_table.h"
#include "client/file_system.h"
#include "direct/attachment.h"
#include "engine/reclaim.h"
#include "media/mapped_medium.h"
#include "pmfuse/pmfuse.h"

namespace pmfuse::client {

class Session {
 public:
  static Outcome<std::unique_ptr<Session>> open_pool(const std::string& path, unsigned flags);
  static Outcome<std::unique_ptr<Session>> attach(const std::string& path, unsigned flags);
  ~Session() { std::ignore = close(); }
  Result<> close();

  // Null if `fs` is. The handle is the session's address under another type.
  static Session* of(pmfuse_fs* fs) { return reinterpret_cast<Session*>(fs); }
  pmfuse_fs* handle() { return reinterpret_cast<pmfuse_fs*>(this); }

  FileSystem& file_system() { return *file_system_; }
  FileTable& files() { return files_; }
  Attachment* attachment() { return attachment_.get(); }  // Null for a pool.
  const char* lack_of_protection() const;

  // Runs `body`, which may use the engine, or gives ENOTCONN.
  template <class Body>
  auto call(const Body& body) -> decltype(body()) {
    if (is_disowned_) return refuse(ENOTCONN);
    std::optional<Attachment::Call> seat;
    if (attachment_ && !seat.emplace(*attachment_)) return refuse(ENOTCONN);
    return body();
  }
  Result<> close_file(std::unique_ptr<OpenFile> file);

  // For the child of a fork. The pool is the parent's, whose threads may have been anywhere, so
  // from here on the session must not be used, nor even destroyed.
  void disown();
  bool is_disowned() const { return is_disowned_; }

 private:
  Session() = default;

  bool is_disowned_ = false;
  std::unique_ptr<Attachment> attachment_;
  std::unique_ptr<MappedMedium> medium_;
  std::unique_ptr<Engine> engine_;
  std::optional<Reclaimer> reclaimer_;
  std::optional<FileSystem> file_system_;
  FileTable files_;
};

}  // namespace pmfuse::client
