// Soft updates in miniature: makes a file, cuts the power after every step, and recovers.
//
// The pool is simulated, so each store, flush and fence is an event. A CacheModel plays the events
// back, and knows at each moment which stores are surely on the medium and which may be lost.
#include <sys/stat.h>

#include <fmt/format.h>

#include "base/check.h"
#include "core/simple_engine.h"
#include "format/superblock.h"
#include "media/simulated/cache_model.h"

namespace {

using namespace pmfuse;

constexpr std::uint64_t kPoolBytes = 16 << 20;
constexpr std::string_view kText = "hello, persistent world";
// With no persister thread, nothing becomes durable until the program asks.
constexpr MountOptions kOptions{.commit = CommitMode::kOrdered, .persisters = 0, .cpus = 1};

// Mounts the pool, which recovers it, and says what has become of the file.
std::string recover_and_look(Medium& medium) {
  SimpleEngine engine(medium, find_superblock(medium).value().superblock, kOptions);
  const Result<Stat> file = engine.lookup(kRootIno, "note");
  if (!file) return "there is no file";
  std::string content(file->size_bytes, '\0');
  engine.read(file->ino, 0, std::as_writable_bytes(std::span(content))).value();
  return fmt::format("the file holds \"{}\"", content);
}

// Runs the program, and returns all that it did to the medium.
Trace run_program(SimulatedMedium& medium) {
  Trace trace;
  trace.record(medium);
  SimpleEngine engine(medium, find_superblock(medium).value().superblock, kOptions);
  const std::uint64_t fences_before = medium.counts().fences;

  // These change the latest view, and each leaves a record.
  const Ino file = engine.create(kRootIno, "note", S_IFREG | 0644).value().ino;
  engine.append(file, std::as_bytes(std::span(kText))).value();
  fmt::print("create and append have returned, after {} fences\n",
             medium.counts().fences - fences_before);

  // This persists the two records. The append depends on the create, so each takes a round.
  PMFUSE_CHECK(engine.fsync(file));
  fmt::print("fsync has returned, after {} fences\n\n", medium.counts().fences - fences_before);

  medium.observe({});
  return trace;
}

}  // namespace

int main() {
  // Two equal pools: one for the program to run on, and one to hold only what is durable.
  SimulatedMedium running(kPoolBytes);
  RewindableMedium durable(kPoolBytes, 0);
  PMFUSE_CHECK(format_pool(running, {.seed = 1, .checksums = false}));
  PMFUSE_CHECK(format_pool(durable, {.seed = 1, .checksums = false}));
  const Trace trace = run_program(running);

  // A fence moves the flushed lines to `durable`. A power cut here loses all the others, which is
  // one of many things that it could do; `pmfusectl crashcheck` tries the rest.
  CacheModel caches(durable);
  for (std::size_t step = 0; step < trace.size(); ++step) {
    caches.play(trace, step);
    const MediumEvent& event = trace.event(step);
    if (event.kind != MediumEvent::kFence) continue;

    const RewindableMedium::Checkpoint before_recovery = durable.save();
    fmt::print("power cut after the {} fence: {}\n", name_of(std::get<FenceSite>(event.site)),
               recover_and_look(durable));
    durable.rewind(before_recovery);
  }
}
