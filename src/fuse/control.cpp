// The daemon's side of the control channel (control/message.h). A command is a function and a row
// in kCommands.

#include "fuse/control.h"

#include <unistd.h>

#include <charconv>
#include <cstring>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "control/client_names.h"
#include "control/message.h"
#include "format/superblock.h"
#include "fuse/coffers/commands.h"
#include "fuse/direct_commands.h"

namespace pmfuse {
namespace {

// Null where damage keeps the engine from counting, so that the rest can still be shown.
Json space_as_json(const Result<Space>& space) {
  if (!space) return nullptr;
  return {{"total_bytes", space->total_pages * kPageBytes},
          {"free_bytes", space->free_pages * kPageBytes},
          {"available_bytes", space->available_pages * kPageBytes},
          {"used_inodes", space->used_inodes},
          {"free_inodes", space->free_inodes}};
}

Outcome<std::string> stats(const ControlCall& call) {
  const Request request = call.request;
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
      {"spare_threads", request.session().workers().spares()},
      {"direct", options.serves_direct_coffers()},
      {"read_only", options.read_only},
      {"sync", options.sync},
      {"stopped", counted.stopped},
      {"reclaim_pending", counted.reclaim_pending},
      {"cached_inodes", counted.cached_inodes},
      {"space", space_as_json(engine.space(call.directory))},
      {"extents", extents_as_json(engine, call.directory)},
      {"cleaned",
       {{"moved_bytes", counted.moved_pages * kPageBytes},
        {"returned_bytes", counted.returned_extents * kExtentBytes}}},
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
  return text_of(all);
}

Outcome<std::string> sync_all(const ControlCall& call) {
  const Result<> synced = call.request.engine().sync();
  if (synced) return "";
  return problem(synced.error(), fmt::format("cannot make the pool durable: {}; see the log",
                                             std::strerror(synced.error())));
}

Outcome<std::string> settle(const ControlCall& call) {
  const Request request = call.request;
  request.session().workers().wait_for_earlier_requests();
  return std::to_string(request.server().writebacks);
}

Outcome<std::string> page(const ControlCall& call) {
  return call.request.server().long_answers.page(call.request.caller().uid,
                                                 PMFUSE_TRY(number_in(call.arguments[0])),
                                                 PMFUSE_TRY(number_in(call.arguments[1])));
}

struct ControlCommand {
  std::string_view name;
  std::size_t argument_count;
  Outcome<std::string> (*run)(const ControlCall&);
  bool is_for_all_users = false;
};

constexpr ControlCommand kCommands[] = {
    {kPageCommand, 2, page, /*is_for_all_users=*/true},
    {kDirectAddressCommand, 0, direct_address, /*is_for_all_users=*/true},
    {kDirectCoffersCommand, 0, direct_coffers, /*is_for_all_users=*/true},
    {kStatsCommand, 0, stats},
    {kSyncCommand, 0, sync_all},
    {kSettleCommand, 0, settle},
    {kCompactCommand, 0, compact_coffers},
    {kCreateCofferCommand, 4, create_coffer},
    {kListCoffersCommand, 0, list_coffers},
    {kSetCofferCommand, 3, set_coffer},
    {kCheckCofferCommand, 2, check_coffer},
    {kDeleteCofferCommand, 2, delete_coffer},
};

Outcome<std::string> answer(Request request, Ino directory, const ControlWords& words) {
  const bool is_trusted = request.is_from_root() || request.caller().uid == getuid();
  for (const ControlCommand& command : kCommands) {
    if (words.size() != 1 + command.argument_count || words[0] != command.name) continue;
    if (!is_trusted && !command.is_for_all_users) {
      return problem(EPERM, "only root and the user who mounted it may control this mount");
    }
    return command.run({request, directory, std::span(words).subspan(1)});
  }
  return problem(EOPNOTSUPP, "the daemon, pmfuse " PMFUSE_VERSION
                             ", does not know this command; mount again with a newer one");
}

void count_as_cached(Request request, Ino ino, const fuse_file_info& file) {
  if (!SharedOpens::is_shared(file)) return request.reply_error(ENOTTY);
  const Result<> counted = request.server().shared_opens.count_as_cached(ino, file);
  if (!counted) return request.reply(counted);
  fuse_reply_ioctl(request.raw(), 0, nullptr, 0);
}

void control(Request request, Ino ino, unsigned number, void* /*address*/, fuse_file_info* file,
             unsigned /*flags*/, const void* in, std::size_t in_bytes, std::size_t /*out_bytes*/) {
  if (number == kCountAsCachedIoctl) return count_as_cached(request, ino, *file);
  ControlMessage message{};
  if (number != kControlIoctl || in_bytes != sizeof message) return request.reply_error(ENOTTY);
  std::memcpy(&message, in, sizeof message);
  message = ControlMessage::from_answer(request.server().long_answers.shorten(
      request.caller().uid, answer(request, ino, message.to_request())));
  fuse_reply_ioctl(request.raw(), 0, &message, sizeof message);
}

}  // namespace

Outcome<std::uint64_t> number_in(const std::string& argument) {
  std::uint64_t number = 0;
  const char* const end = argument.data() + argument.size();
  const auto [stop, error] = std::from_chars(argument.data(), end, number);
  if (error == std::errc() && stop == end) return number;
  return problem(EINVAL, "the control command needs a whole number");
}

std::string text_of(const Json& answer) {
  // A path or a label need not be UTF-8.
  return answer.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void add_control_handler(fuse_lowlevel_ops& handlers) { handlers.ioctl = handle<control>; }

}  // namespace pmfuse
