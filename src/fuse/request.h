// One request from the kernel, and the place where the engine's results become replies.
//
// A node id is an inode number, and the kernel's lookup count is the engine's reference count: a
// call marked "+1" in engine.h pays for one entry reply, and FORGET gives references back.
//
// Direct clients change a shared inode without the kernel's knowledge, so whatever it is told about
// one, or about the names in one, expires at once.
#pragma once

#include "fuse/handlers.h"
#include "fuse/session/session.h"

namespace pmfuse {

class Request {
 public:
  explicit Request(fuse_req_t request) : raw_(request), session_(Session::of(request)) {}

  // These three stay valid after the reply, which frees the rest.
  Session& session() const { return session_; }
  Server& server() const { return *static_cast<Server*>(session_.server()); }
  Engine& engine() const { return server().engine; }

  fuse_req_t raw() const { return raw_; }
  const fuse_ctx& caller() const { return *fuse_req_ctx(raw_); }
  Creator creator() const { return {caller().uid, caller().gid, caller().umask}; }
  // FUSE passes on no capabilities, so this stands in for them.
  bool is_from_root() const { return caller().uid == 0; }

  // Runs an engine call that needs space. A removed file keeps its space until its FORGET, which
  // may be behind this request, so ENOSPC or EDQUOT is believed only the second time.
  template <class Call>
  auto with_space(const Call& call) const {
    auto result = call();
    if (result || (result.error() != ENOSPC && result.error() != EDQUOT)) return result;
    session_.workers().wait_for_forgets();
    return call();
  }

  void reply_error(int error) const { fuse_reply_err(raw_, error); }
  void reply(const Result<>& done) const { reply_error(done ? 0 : done.error()); }
  void reply_attributes(const Result<Stat>& stat) const;
  void reply_written(const Result<std::size_t>& bytes) const;
  // These hand the inode's reference to the kernel, or back if the reply does not get there.
  void reply_entry(const Result<Stat>& stat) const;
  void reply_entry(Ino directory, const char* name, const Result<Stat>& stat) const;
  // The entry for an inode that the kernel is about to know by that name.
  fuse_entry_param named_entry(Ino directory, const char* name, const Stat& stat) const;

 private:
  void send_entry(const fuse_entry_param& entry) const;

  fuse_req_t raw_;
  Session& session_;
};

inline double cache_seconds(bool is_shared) { return is_shared ? 0 : kCacheSeconds; }
fuse_entry_param entry_of(const Stat& stat);

// Makes a libfuse handler of a function that takes a Request.
template <auto kHandler, class... Arguments>
void handle(fuse_req_t request, Arguments... arguments) {
  kHandler(Request(request), arguments...);
}

}  // namespace pmfuse
