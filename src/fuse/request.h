// One request from the kernel, and the place where the engine's results become replies.
//
// A node id is an inode number, and the kernel's lookup count is the engine's reference count: a
// call marked "+1" in engine.h pays for one entry reply, and FORGET gives references back.
#pragma once

#include "base/memory.h"
#include "fuse/credentials.h"
#include "fuse/handlers.h"
#include "fuse/open_handle.h"
#include "fuse/session/interrupts.h"
#include "fuse/session/session.h"

namespace pmfuse {

inline bool is_out_of_space(int error) { return error == ENOSPC || error == EDQUOT; }

class Request {
 public:
  explicit Request(fuse_req_t request)
      : raw_(request), session_(Session::of(request)), lease_endings_(server().leases.endings()) {}

  // These three stay valid after the reply, which frees the rest.
  Session& session() const { return session_; }
  Server& server() const { return *static_cast<Server*>(session_.server()); }
  Volume& engine() const { return server().engine; }

  fuse_req_t raw() const { return raw_; }
  Caller caller() const { return {context().pid, context().uid, context().gid}; }
  // Only for a request that makes an inode. Others may come with no ids.
  Creator creator() const { return {context().uid, context().gid, context().umask}; }
  bool is_from_root() const { return caller().uid() == 0; }

  // Runs an engine call that needs space. A removed file keeps its space until its FORGET, which
  // may be behind this request, and pages that were only read may have space set aside. So ENOSPC
  // or EDQUOT is believed only the second time.
  template <class Call>
  auto with_space(const Call& call) const {
    auto result = call();
    return has_found_space_after(result) ? call() : std::move(result);
  }
  // The first half of that: true if a call with this result is worth making again.
  template <class T>
  bool has_found_space_after(const Result<T>& result) const {
    if (result || !is_out_of_space(result.error())) return false;
    server().mappings.settle_all();
    session_.workers().wait_for_forgets();
    server().writable_files.give_back_all(session_);
    server().copy_space.give_back_all(session_);
    return true;
  }

  bool may_cache(Ino ino) const { return server().leases.may_cache(ino, lease_endings_); }
  // How long the kernel may keep these attributes.
  double cache_seconds(const Stat& stat) const;
  fuse_entry_param entry_of(const Stat& stat) const;

  // The engine gives ENOTCONN when it has given up waiting for a client.
  void reply_error(int error) const {
    if (error != 0) count_error(error);
    fuse_reply_err(raw_, error == ENOTCONN && was_interrupted() ? EINTR : error);
  }
  void reply(const Result<>& done) const { reply_error(done ? 0 : done.error()); }
  void reply_attributes(const Result<Stat>& stat) const;
  void reply_written(const Result<std::size_t>& bytes) const;
  // These hand the inode's reference to the kernel, or back if the reply does not get there.
  void reply_entry(const Result<Stat>& stat) const;
  void send_entry(const fuse_entry_param& entry) const;

 private:
  const fuse_ctx& context() const { return *fuse_req_ctx(raw_); }
  void count_error(int error) const;

  fuse_req_t raw_;
  Session& session_;
  std::uint64_t lease_endings_;
};

// Makes a libfuse handler of a function that takes a Request. A handler that has started can count
// on memory (base/memory.h), so this is where a request is refused for want of it.
template <auto kHandler, class... Arguments>
void handle(fuse_req_t request, Arguments... arguments) {
  if (may_keep_memory() && is_memory_short()) return Request(request).reply_error(ENOMEM);
  Request(request).server().leases.note_request();
  kHandler(Request(request), arguments...);
}

}  // namespace pmfuse
