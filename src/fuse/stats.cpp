#include "fuse/stats.h"

#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "format/superblock.h"
#include "fuse/coffers/commands.h"
#include "fuse/restart/restarter.h"
#include "fuse/scrub.h"
#include "fuse/services.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// Null where damage keeps the engine from counting, so that the rest can still be shown.
Json space_as_json(const std::optional<Space>& space) {
  if (!space) return nullptr;
  return {{"total_bytes", space->total_pages * kPageBytes},
          {"free_bytes", space->free_pages * kPageBytes},
          {"available_bytes", space->available_pages * kPageBytes},
          {"used_inodes", space->used_inodes},
          {"free_inodes", space->free_inodes}};
}

// A coffer's free pages are of use to the others only once they add up to whole extents.
Json pool_space_as_json(Volume& engine, const PoolFile& file, const PoolStatus& pool) {
  const CofferTable& table = engine.coffers();
  const CofferId root = table.pool.root_coffer();
  std::uint64_t free_pages = table.extents.balance_of(root).free * kPagesPerExtent;
  for (const CofferStatus& coffer : pool.coffers) {
    const std::uint64_t own = coffer.free_pages.value_or(0);
    free_pages += coffer.info.id == root ? own : own - own % (kPagesPerExtent - 1);
  }
  return {{"total_bytes", table.pool.table().usable_of(table.pool.extent_count()) * kExtentBytes},
          {"free_bytes", free_pages * kPageBytes},
          {"growable_bytes", growable_bytes(file, engine.size_bytes())},
          {"grow_limit_bytes", table.pool.extent_limit() * kExtentBytes}};
}

std::uint64_t count_bad_pages(const Medium& medium) {
  if (!medium.is_lost(0, medium.size_bytes())) return 0;
  std::uint64_t pages = 0;
  for (Offset extent = 0; extent < medium.size_bytes(); extent += kExtentBytes) {
    if (!medium.is_lost(extent, kExtentBytes)) continue;
    for (Offset page = extent; page < extent + kExtentBytes; page += kPageBytes)
      pages += medium.is_lost(page, kPageBytes) ? 1 : 0;
  }
  return pages;
}

Json measured_coffer_as_json(const CofferStatus& coffer) {
  Json json = status_as_json(coffer);
  const std::uint64_t pages = coffer.info.extents * kPagesPerExtent;
  json["used_bytes"] =
      coffer.free_pages ? Json((pages - std::min(pages, *coffer.free_pages)) * kPageBytes) : Json();
  json["backlog_records"] = coffer.counts.backlog_records;
  json["backlog_late_seconds"] = std::chrono::duration<double>(coffer.lateness).count();
  return json;
}

}  // namespace

Outcome<std::string> stats(const ControlCall& call) {
  const Request request = call.request;
  Volume& engine = request.engine();
  const Restarter& restarter = *request.server().restarter;
  Monitor& monitor = request.server().monitor;
  const Medium& medium = engine.coffers().pool.medium();
  const SessionOptions& options = request.session().options();
  const CofferId id = engine.coffer_of(call.directory);
  // Taken first, since waiting for frees may shorten the backlog.
  const Statistics counted = monitor.look().counts;
  monitor.await_frees({id});
  const PoolStatus pool = monitor.measure(id);
  const auto own = std::ranges::find_if(
      pool.coffers, [&](const CofferStatus& coffer) { return coffer.info.id == id; });
  ErrorCounts errors = request.server().errors.counts();
  errors += counted.client_errors;
  Json all = {
      {"pool", request.server().pool_path},
      {"description", request.server().services->describe_medium()},
      {"label", label_of(engine.superblock())},
      {"uuid", uuid_of(engine.superblock())},
      {"pid", getpid()},
      {"version", PMFUSE_VERSION},
      {"program", printable(restarter.program())},
      {"program_replaced", restarter.is_program_replaced()},
      {"restarts", restarter.restarts()},
      {"cache", name_of(options.cache)},
      {"commit", name_of(engine.options().commit)},
      {"threads", request.session().workers().size()},
      {"spare_threads", request.session().workers().spares()},
      {"direct", options.serves_clients()},
      {"read_only", options.read_only},
      {"sync", options.sync},
      {"checksums", own != pool.coffers.end() && own->info.settings.checksums == true},
      {"stopped", counted.stopped},
      {"reclaim_pending", counted.reclaim_pending},
      {"lost_bytes", request.server().writable_files.lost_bytes()},
      {"refused_faults", request.server().full_pool_reads.refused_faults()},
      {"bad_pages", count_bad_pages(medium)},
      {"bad_checksums", engine.coffers().bad_checksums.load()},
      {"unresolved_checksums", request.server().scrubber.unresolved_checksums()},
      {"medium_failed", medium.has_failed()},
      {"cached_inodes", counted.cached_inodes},
      {"space", space_as_json(own == pool.coffers.end() ? std::nullopt : own->space)},
      {"pool_space", pool_space_as_json(engine, request.server().services->medium().file(), pool)},
      {"extents", extents_as_json(pool, id)},
      {"errors",
       {{"enospc", errors.enospc},
        {"edquot", errors.edquot},
        {"eio", errors.eio},
        {"dropped_writebacks", request.server().dropped_writebacks.load()}}},
      {"cleaned",
       {{"moved_bytes", counted.moved_pages * kPageBytes},
        {"returned_bytes", counted.returned_extents * kExtentBytes}}},
      {"scrub", scrub_as_json(request.server().scrubber, /*with_findings=*/false)},
      {"backlog",
       {{"records", counted.backlog_records},
        {"limit", counted.backlog_limit},
        {"waits", counted.backlog_waits}}},
      {"persisted",
       {{"records", counted.persisted_records},
        {"records_with_intent", counted.records_with_intent},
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
  all["coffers"] = coffers_as_json(pool, measured_coffer_as_json);
  return text_of(all);
}

Outcome<std::string> settled_stats(const ControlCall& call) {
  call.request.session().workers().wait_for_forgets();
  call.request.server().monitor.await_frees(call.request.engine().coffers().ids());
  return stats(call);
}

}  // namespace pmfuse
