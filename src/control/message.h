// How pmfusectl talks to a daemon: one ioctl on any directory of the mount. The kernel routes it
// and vouches for the caller, so there is no socket to name, guard or clean up.
//
// A request is a list of words, a command and its arguments. An answer is text, or a Problem. A new
// command therefore needs no new ioctl, and an older daemon can say that it does not know it. An
// answer that does not fit is replaced by a ticket, with which the caller fetches it in pages.
//
// A query, which is a command that only reports, can also come as the name of an extended
// attribute, whose value is then the answer. An ioctl needs an open directory, and to open one the
// kernel may ask for its attributes, which waits while its coffer is frozen. For an attribute in
// the system namespace the kernel checks no permission, and so asks nothing first.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pmfuse {

using ControlWords = std::vector<std::string>;

// A direct client may be a thread with a small stack, so it keeps this on the heap.
struct ControlMessage {
  Outcome<> set_request(const ControlWords& words);
  void set_answer(const Outcome<std::string>& answer);
  ControlWords to_request() const;
  Outcome<std::string> to_answer() const;

  std::int32_t error;  // In an answer, 0 or an errno that the text explains.
  std::uint32_t text_bytes;
  // In a request, each word ends with a NUL. An ioctl's size must fit in 14 bits.
  std::array<char, 16000> text;
};

inline constexpr unsigned kControlIoctl = _IOWR(0xb9, 0x70, ControlMessage);
inline constexpr std::string_view kQueryPrefix = "system.pmfuse.";
// The attribute's name has the words after the prefix, each ended by a space.
std::string name_of_query(const ControlWords& words);
ControlWords words_of_query(std::string_view name);

// The error of an answer whose text is a ticket.
inline constexpr int kAnswerIsLong = EMSGSIZE;

// The queries are these three and kListCoffersCommand.

// TICKET OFFSET. Answers with the next piece of a long answer, and with nothing at its end.
inline constexpr char kPageCommand[] = "page";
// Answers with a JSON object of counters.
inline constexpr char kStatsCommand[] = "stats";
// The same, once the space of files just removed is free in every coffer.
inline constexpr char kSettledStatsCommand[] = "settled-stats";

// Makes durable all that the daemon has been given.
inline constexpr char kSyncCommand[] = "sync";
// The same for the directory's coffer, but for stores through mappings. Any user may ask.
inline constexpr char kSyncCofferCommand[] = "sync-coffer";
// Waits for the requests ahead of it, and answers with a number that changes whenever the kernel
// has written back pages.
inline constexpr char kSettleCommand[] = "settle";
// check|apply FLAGS OPTIONS. Takes the generic flags of mount(2), if the list of OPTIONS asks for
// no other change. Answers with the flags from before.
inline constexpr char kRemountCommand[] = "remount";

// Compacts the directory's coffer and those inside it, for a moment. Answers in JSON with what it
// did, and whether that was all.
inline constexpr char kCompactCommand[] = "compact";

// SIZE FILE. Grows the pool to SIZE bytes, or if that is empty to what its file or device has. FILE
// is empty, or the DEVICE:INODE of the file that the caller takes for the pool. Answers in JSON.
inline constexpr char kGrowCommand[] = "grow";

// OPTIONS. Starts a restart, and answers with its number. EALREADY while another is under way.
inline constexpr char kRestartCommand[] = "restart";
// NUMBER. A query, which the old daemon or the new one answers in JSON.
inline constexpr char kRestartStatusCommand[] = "restart-status";
// For direct clients; words end with a NUL. Answers with the daemon's address, the id of the
// directory's coffer, and the pool's path.
inline constexpr char kDirectAddressCommand[] = "direct-address";
// Answers with the paths from the directory to the coffers below it.
inline constexpr char kDirectCoffersCommand[] = "direct-coffers";

// These answer in JSON. NAME is an entry of the ioctl's directory, or "." for that directory, so
// that a coffer can be named even if it cannot be entered. A QUOTA is in bytes, with 0 for none; an
// empty QUOTA or MODE keeps the present one.
inline constexpr char kCreateCofferCommand[] = "coffer-create";  // NAME QUOTA MODE UMASK
inline constexpr char kListCoffersCommand[] = "coffer-list";
inline constexpr char kSetCofferCommand[] = "coffer-set";             // NAME QUOTA MODE
inline constexpr char kCheckCofferCommand[] = "coffer-check";         // NAME check|repair
inline constexpr char kDeleteCofferCommand[] = "coffer-delete";       // NAME empty|force
inline constexpr char kDissolveCofferCommand[] = "coffer-dissolve";   // NAME
inline constexpr char kCheckCofferByIdCommand[] = "coffer-check-id";  // ID check|repair

// NAME QUOTA MODE, and a query that tells how far that has got.
inline constexpr char kAdoptCofferCommand[] = "coffer-adopt";
inline constexpr char kAdoptionProgressCommand[] = "coffer-adoption";

// Creating, adopting and setting take on|off as one more word, for checksums. Setting them starts a
// conversion of the coffer's files, and this query tells how far that has come.
inline constexpr char kConversionCommand[] = "coffer-conversion";  // ID

// Each answers in JSON with the state of the mount's last scrub. The third is a query.
inline constexpr char kStartScrubCommand[] = "scrub-start";
inline constexpr char kStopScrubCommand[] = "scrub-stop";
inline constexpr char kScrubStatusCommand[] = "scrub-status";  // brief|findings

// These answer in JSON too. INODE is the number of a directory that the caller has open.
inline constexpr char kCreateSnapshotCommand[] = "snapshot-create";  // NAME INODE
inline constexpr char kListSnapshotsCommand[] = "snapshot-list";
inline constexpr char kDeleteSnapshotCommand[] = "snapshot-delete";  // NAME
// Two more queries: how far the snapshot that is being taken has got, and for any user, which
// coffer the directory is in and whether it is in a snapshot.
inline constexpr char kSnapshotProgressCommand[] = "snapshot-progress";
inline constexpr char kPlaceCommand[] = "place";

}  // namespace pmfuse
