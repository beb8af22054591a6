// The daemon's side of the control channel (control/message.h). A command is a function and a row
// in kCommands.

#include <unistd.h>

#include <cstring>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "control/message.h"
#include "format/superblock.h"
#include "fuse/request.h"

namespace pmfuse {
namespace {

using Json = nlohmann::ordered_json;
using Arguments = std::span<const std::string>;

// Null where damage keeps the engine from counting, so that the rest can still be shown.
Json space_as_json(const Result<Space>& space) {
  if (!space) return nullptr;
  return {{"total_bytes", space->total_pages * kPageBytes},
          {"free_bytes", space->free_pages * kPageBytes},
          {"available_bytes", space->available_pages * kPageBytes},
          {"used_inodes", space->used_inodes},
          {"free_inodes", space->free_inodes}};
}

Outcome<std::string> stats(Request request, Arguments /*arguments*/) {
  Engine& engine = request.engine();
  const SessionOptions& options = request.session().options();
  // Taken first, since counting space may shorten the backlog.
  const Statistics counted = engine.statistics();
  Json all = {
      {"pool", request.server().pool_path},
      {"description", request.server().medium_description},
      {"label", label_of(engine.superblock())},
      {"uuid", uuid_of(engine.superblock())},
      {"pid", getpid()},
      {"cache", name_of(options.cache)},
      {"threads", request.session().workers().size()},
      {"read_only", options.read_only},
      {"sync", options.sync},
      {"stopped", counted.stopped},
      {"reclaim_pending", counted.reclaim_pending},
      {"cached_inodes", counted.cached_inodes},
      {"space", space_as_json(engine.space())},
      {"backlog",
       {{"records", counted.backlog_records},
        {"limit", counted.backlog_limit},
        {"waits", counted.backlog_waits}}},
      {"persisted",
       {{"records", counted.persisted_records},
        {"rounds", counted.rounds},
        {"rounds_with_intent", counted.rounds_with_intent}}},
      {"medium",
       {{"flushed_lines", counted.medium.flushed_lines},
        {"streamed_bytes", counted.medium.streamed_bytes},
        {"fences", counted.medium.fences}}},
  };
  for (std::size_t i = 0; i < kOperationCount; ++i) {
    all["operations"][std::string(name_of(static_cast<Operation>(i)))] = counted.operations[i];
  }
  for (const auto& [name, count] : request.session().workers().request_counts()) {
    all["requests"][std::string(name)] = count;
  }
  // A path or a label need not be UTF-8.
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Outcome<std::string> sync_all(Request request, Arguments /*arguments*/) {
  const Result<> synced = request.engine().sync();
  if (synced) return "";
  return problem(synced.error(), fmt::format("cannot make the pool durable: {}; see the log",
                                             std::strerror(synced.error())));
}

Outcome<std::string> settle(Request request, Arguments /*arguments*/) {
  request.session().workers().wait_for_earlier_requests();
  return std::to_string(request.server().writebacks);
}

struct ControlCommand {
  std::string_view name;
  std::size_t argument_count;
  Outcome<std::string> (*run)(Request, Arguments);
};

constexpr ControlCommand kCommands[] = {
    {kStatsCommand, 0, stats},
    {kSyncCommand, 0, sync_all},
    {kSettleCommand, 0, settle},
};

Outcome<std::string> answer(Request request, const ControlWords& words) {
  if (!request.is_from_root() && request.caller().uid != getuid()) {
    return problem(EPERM, "only root and the user who mounted it may control this mount");
  }
  for (const ControlCommand& command : kCommands) {
    if (words.size() == 1 + command.argument_count && words[0] == command.name) {
      return command.run(request, Arguments(words).subspan(1));
    }
  }
  return problem(EOPNOTSUPP, "the daemon, pmfuse " PMFUSE_VERSION
                             ", does not know this command; mount again with a newer one");
}

void control(Request request, Ino /*ino*/, unsigned number, void* /*address*/,
             fuse_file_info* /*file*/, unsigned /*flags*/, const void* in, std::size_t in_bytes,
             std::size_t /*out_bytes*/) {
  ControlMessage message{};
  if (number != kControlIoctl || in_bytes != sizeof message) return request.reply_error(ENOTTY);
  std::memcpy(&message, in, sizeof message);
  message = ControlMessage::from_answer(answer(request, message.to_request()));
  fuse_reply_ioctl(request.raw(), 0, &message, sizeof message);
}

}  // namespace

void add_control_handler(fuse_lowlevel_ops& handlers) { handlers.ioctl = handle<control>; }

}  // namespace pmfuse
