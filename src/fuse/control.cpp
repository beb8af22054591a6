// The daemon's side of the control channel (control/message.h). A command is a function and a row
// in kCommands.

#include "fuse/control.h"

#include <unistd.h>

#include <charconv>
#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "control/client_names.h"
#include "control/message.h"
#include "fuse/coffers/commands.h"
#include "fuse/direct_commands.h"
#include "fuse/flags.h"
#include "fuse/grow.h"
#include "fuse/restart/commands.h"
#include "fuse/scrub.h"
#include "fuse/services.h"
#include "fuse/snapshots/commands.h"
#include "fuse/stats.h"

namespace pmfuse {
namespace {

Outcome<std::string> sync_all(const ControlCall& call) {
  Volume& engine = call.request.engine();
  const Result<> synced = flush_all_mappings(engine).and_then([&] { return engine.sync(); });
  if (synced) return "";
  return problem(synced.error(), fmt::format("cannot make the pool durable: {}; see the log",
                                             std::strerror(synced.error())));
}

Outcome<std::string> sync_coffer(const ControlCall& call) {
  Volume& engine = call.request.engine();
  const Result<> synced = engine.sync(engine.coffer_of(call.directory));
  if (!synced) return coffer_problem(synced.error());
  return "";
}

Outcome<std::string> settle(const ControlCall& call) {
  const Request request = call.request;
  request.session().workers().wait_for_earlier_requests();
  return std::to_string(request.server().writebacks);
}

Outcome<std::string> page(const ControlCall& call) {
  return call.request.server().long_answers.page(call.request.caller().uid(),
                                                 PMFUSE_TRY(number_in(call.arguments[0])),
                                                 PMFUSE_TRY(number_in(call.arguments[1])));
}

struct ControlCommand {
  std::string_view name;
  std::size_t argument_count;
  Outcome<std::string> (*run)(const ControlCall&);
  bool is_for_all_users = false;
  bool is_query = false;
};

constexpr ControlCommand kCommands[] = {
    {kPageCommand, 2, page, /*is_for_all_users=*/true, /*is_query=*/true},
    {kDirectAddressCommand, 0, direct_address, /*is_for_all_users=*/true},
    {kDirectCoffersCommand, 0, direct_coffers, /*is_for_all_users=*/true},
    {kStatsCommand, 0, stats, /*is_for_all_users=*/false, /*is_query=*/true},
    {kSettledStatsCommand, 0, settled_stats, /*is_for_all_users=*/false, /*is_query=*/true},
    {kSyncCommand, 0, sync_all},
    {kSyncCofferCommand, 0, sync_coffer, /*is_for_all_users=*/true},
    {kSettleCommand, 0, settle},
    {kRemountCommand, 3, remount},
    {kGrowCommand, 2, serve_grow},
    {kRestartCommand, 1, serve_restart},
    {kRestartStatusCommand, 1, serve_restart_status, /*is_for_all_users=*/false, /*is_query=*/true},
    {kCompactCommand, 0, compact_coffers},
    {kCreateCofferCommand, 4, create_coffer},
    {kCreateCofferCommand, 5, create_coffer},
    {kAdoptCofferCommand, 3, serve_adopt_coffer},
    {kAdoptCofferCommand, 4, serve_adopt_coffer},
    {kAdoptionProgressCommand, 0, serve_adoption_progress, /*is_for_all_users=*/false,
     /*is_query=*/true},
    {kListCoffersCommand, 0, list_coffers, /*is_for_all_users=*/false, /*is_query=*/true},
    {kSetCofferCommand, 3, set_coffer},
    {kSetCofferCommand, 4, set_coffer},
    {kConversionCommand, 1, conversion_status, /*is_for_all_users=*/false, /*is_query=*/true},
    {kStartScrubCommand, 0, start_scrub},
    {kStopScrubCommand, 0, stop_scrub},
    {kScrubStatusCommand, 1, scrub_status, /*is_for_all_users=*/false, /*is_query=*/true},
    {kCheckCofferCommand, 2, check_coffer},
    {kCheckCofferByIdCommand, 2, check_coffer_by_id},
    {kDeleteCofferCommand, 2, delete_coffer},
    {kDissolveCofferCommand, 1, serve_dissolve_coffer},
    {kCreateSnapshotCommand, 2, serve_create_snapshot},
    {kSnapshotProgressCommand, 0, serve_snapshot_progress, /*is_for_all_users=*/false,
     /*is_query=*/true},
    {kListSnapshotsCommand, 0, serve_list_snapshots},
    {kDeleteSnapshotCommand, 1, serve_delete_snapshot},
    {kPlaceCommand, 0, serve_place, /*is_for_all_users=*/true, /*is_query=*/true},
};

Outcome<std::string> run_command(Request request, Ino directory, const ControlWords& words,
                                 bool only_queries) {
  const bool is_trusted = request.is_from_root() || request.caller().uid() == getuid();
  for (const ControlCommand& command : kCommands) {
    if (words.size() != 1 + command.argument_count || words[0] != command.name) continue;
    if (only_queries && !command.is_query) continue;
    if (!is_trusted && !command.is_for_all_users) {
      return problem(EPERM, "only root and the user who mounted it may control this mount");
    }
    // What a program that has just ended had mapped must not stand in the way, or be counted.
    if ((!command.is_for_all_users && !command.is_query) || command.name == kSettledStatsCommand)
      request.server().mappings.settle_all();
    return command.run({request, directory, std::span(words).subspan(1)});
  }
  return problem(EOPNOTSUPP, "the daemon, pmfuse " PMFUSE_VERSION
                             ", does not know this command; mount again with a newer one");
}

ControlMessage answer(Request request, Ino directory, const ControlWords& words,
                      bool only_queries) {
  ControlMessage message{};
  message.set_answer(request.server().long_answers.shorten(
      request.caller().uid(), run_command(request, directory, words, only_queries)));
  return message;
}

void end_lease(Request request, Ino ino, bool is_for_good) {
  if (is_for_good) request.server().leases.forbid(ino);
  request.server().leases.end_and_tell_size(request.session(), ino);
  fuse_reply_ioctl(request.raw(), 0, nullptr, 0);
}

void answer_if_only_descriptor(Request request, void* argument) {
  request.session().workers().expect_to_block();
  const bool is_only = request.server().leases.is_only_descriptor(
      request.session(), static_cast<int>(reinterpret_cast<std::intptr_t>(argument)));
  fuse_reply_ioctl(request.raw(), is_only ? 1 : 0, nullptr, 0);
}

void answer_if_same_coffer(Request request, Ino ino, void* argument) {
  const Volume& engine = request.engine();
  const Ino other = reinterpret_cast<std::uintptr_t>(argument);
  fuse_reply_ioctl(request.raw(), engine.coffer_of(ino) == engine.coffer_of(other) ? 1 : 0, nullptr,
                   0);
}

void control(Request request, Ino ino, unsigned number, void* argument, fuse_file_info* file,
             unsigned /*flags*/, const void* in, std::size_t in_bytes, std::size_t /*out_bytes*/) {
  if (number == kEndLeaseIoctl || number == kForbidLeaseIoctl)
    return end_lease(request, ino, number == kForbidLeaseIoctl);
  if (number == kIsOnlyDescriptorIoctl) return answer_if_only_descriptor(request, argument);
  if (number == kIsSameCofferIoctl) return answer_if_same_coffer(request, ino, argument);
  if (number == kMappingIoctl && in_bytes == sizeof(MappingMessage)) {
    MappingMessage message;
    std::memcpy(&message, in, sizeof message);
    return request.server().mappings.serve(request, ino, *file, message);
  }
  if (is_flags_ioctl(number)) return serve_flags_ioctl(request, ino, number, in, in_bytes);
  ControlMessage message{};
  if (number != kControlIoctl || in_bytes != sizeof message) return request.reply_error(ENOTTY);
  std::memcpy(&message, in, sizeof message);
  message = answer(request, ino, message.to_request(), /*only_queries=*/false);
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

void answer_query(Request request, Ino ino, std::string_view name, std::size_t room) {
  if (room < sizeof(ControlMessage)) return request.reply_error(ENODATA);
  const ControlMessage message = answer(request, ino, words_of_query(name), /*only_queries=*/true);
  fuse_reply_buf(request.raw(), reinterpret_cast<const char*>(&message), sizeof message);
}

void add_control_handler(fuse_lowlevel_ops& handlers) { handlers.ioctl = handle<control>; }

}  // namespace pmfuse
