// The daemon's side of direct mappings (direct/mmap/protocol.h). It keeps this invariant:
//
//   While a file is mapped directly, the kernel's page cache serves no read, write or shared
//   mapping of it.
//
// open_files.h has the state, and direct/mmap/grants.h knows which mappings there are.
#pragma once

#include <atomic>

#include "direct/mmap/grants.h"
#include "direct/mmap/protocol.h"
#include "fuse/session/session.h"

namespace pmfuse {

class Handover;
class Request;
struct Server;

class DirectMappings {
 public:
  DirectMappings(Server& server, MappedMedium& medium);

  // For kMappingIoctl.
  void serve(Request request, Ino ino, const fuse_file_info& file, MappingMessage& message);

  // See MappingGrants.
  void settle(Ino ino) { grants_.settle(ino); }
  void settle_all() { grants_.settle_all(); }
  // Comes before an open, which should bypass the cache only if it must.
  void settle_for_open(Session& session, Ino ino);
  // Runs `change`, after which the file may be cached again.
  void leave_bypass(Session& session, Ino ino, absl::FunctionRef<void()> change);

  bool contains(Ino ino) { return grants_.contains(ino); }
  // After a READ for the page cache, which a private mapping needs. Some kernels also send one for
  // splice or sendfile, whatever the open's flags.
  void drop_soon(Session& session, Ino ino, FileRange range);

  // Call while the session still serves. Returns how many files are still mapped.
  std::size_t stop();

  void carry(Handover& handover, Session& session);

 private:
  Outcome<> answer(Request request, Ino ino, const fuse_file_info& file, MappingMessage& message);
  Outcome<> check_can_map(Request request) const;
  Outcome<> check_caller(Request request, Ino ino, const MappingMessage& message);
  Outcome<> grant(Request request, Ino ino, const fuse_file_info& file,
                  const MappingMessage& message);
  Outcome<> list_pieces(Ino ino, MappingMessage& message);

  Server& server_;
  MappedMedium& medium_;
  std::atomic<Session*> session_{nullptr};  // From the first grant until stop().
  MappingGrants grants_;
};

}  // namespace pmfuse
