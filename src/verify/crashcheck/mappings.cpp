#include "verify/crashcheck/mappings.h"

#include <fcntl.h>

#include <fmt/format.h>

#include "core/fs/checksums.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/mapping/whole_extents.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kMappingPoolBytes = 6 * kExtentBytes;
constexpr FileRange kMappedRange{0, 12 * kPageBytes};

// The file has a written page, a hole, a reserved page, and a last page with old bytes past the
// size. The mapping reaches past its end. A clone's written pages are also those of /k/twin.
std::string setup_of(MappingCase which) {
  return fmt::format(
      "{}; create /k/f; append /k/f 4096; allocate /k/f 8192 4096; write /k/f 3000 at 12288; "
      "truncate /k/f 13000{}",
      which.is_shared ? "coffer /k direct 0" : "mkdir /k",
      which.is_clone ? "; create /k/twin; copy /k/f /k/twin 0 0 13000" : "");
}

// The file on a mounted volume, and what it must hold.
class Program {
 public:
  static Outcome<Program> start(Medium& medium, MappingCase which) {
    Program program(medium, which);
    const MountOptions options{.backlog_records = 64, .cpus = 1, .atime = AtimeMode::kNever};
    program.volume_ = PMFUSE_TRY(mount(medium, options, which.is_shared));
    program.directory_ = PMFUSE_TRY(must("lookup", program.volume_->lookup(kRootIno, "k"))).ino;
    if (which.is_clone) {
      const Ino twin =
          PMFUSE_TRY(must("lookup", program.volume_->lookup(program.directory_, "twin"))).ino;
      program.twin_content = PMFUSE_TRY(program.read(twin));
      program.volume_->forget(twin);
    }
    const Result<Stat> file = program.volume_->lookup(program.directory_, "f");
    if (file == refuse(ENOENT)) return program;
    program.file_ = PMFUSE_TRY(must("lookup", file)).ino;
    program.content = PMFUSE_TRY(program.read(program.file_));
    return program;
  }

  // Each of these is durable when it returns. Those that do not sync promise that by themselves.
  Outcome<> map(bool is_writable = true) {
    const MappingWish wish{kMappedRange, which_.granule_bytes, is_writable};
    PMFUSE_TRY(check_mapping(*volume_, file_, wish));
    return begin_mapping(*volume_, file_, wish);
  }
  Outcome<> store_and_flush(std::uint64_t offset) {
    medium_.flush(FlushSite::kOverwrite, PMFUSE_TRY(store(offset)), kStoredBytes);
    return medium_.fence(FenceSite::kOverwrite) ? Outcome<>() : violation("the medium failed");
  }
  Outcome<> store_and_fsync(std::uint64_t offset) {
    PMFUSE_TRY(store(offset));
    return must("fsync", flush_mappings(*volume_, file_));
  }
  // What a program stores past the size must not show when the file grows.
  Outcome<> resize(std::uint64_t size_bytes) {
    if (size_bytes > content->size()) PMFUSE_TRY(store_and_flush(size_bytes - kPageBytes / 2));
    content->resize(size_bytes);
    return must("truncate", volume_->set_attributes(file_, {.size_bytes = size_bytes}).map(kDrop));
  }
  Outcome<> append(std::uint64_t bytes) {
    const std::string data = data_of(7, 0, bytes);
    *content += data;
    return must("append", volume_->append(file_, std::as_bytes(std::span(data))).map(kDrop));
  }
  Outcome<> punch(std::uint64_t offset, std::uint64_t bytes) {
    content->replace(offset, bytes, bytes, '\0');
    const int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return must("punch", volume_->allocate(file_, mode, offset, bytes));
  }
  Outcome<> unmap() {
    PMFUSE_TRY(must("unmapping", end_mappings(*volume_, file_)));
    PMFUSE_TRY(sync());
    return expect_all_sums("after the last mapping");
  }
  // The whole extent goes with the file.
  Outcome<> remove_while_mapped() {
    PMFUSE_TRY(must("unlink", volume_->unlink(directory_, "f")));
    PMFUSE_TRY(must("unmapping", end_mappings(*volume_, file_)));
    volume_->forget(std::exchange(file_, 0));
    content.reset();
    return sync();
  }
  Outcome<> sync() { return must("sync", volume_->sync()); }

  // After a crash: reclaim leaves nothing of the mapping, and growing shows only zeros.
  Outcome<> check_recovery() {
    const auto has_flag = [](Call&, CachedInode& file) -> Result<bool> {
      return file.attributes().is_mapped();
    };
    const bool was_mapped =
        file_ != 0 && with_locked_file<LockMode::kRead>(*volume_, file_, has_flag) == true;
    ReclaimThread(*volume_).finish();
    if (was_mapped) PMFUSE_TRY(expect_all_sums("after reclaim"));
    if (file_ != 0) {
      const Stat stat = PMFUSE_TRY(must("stat", volume_->get_attributes(file_)));
      if (stat.sectors * 512 > round_out({0, stat.size_bytes}, kPageBytes).end)
        return violation("after reclaim the file still has pages past its size");
      const AttributeChange growth{.size_bytes = kMappedRange.end};
      PMFUSE_TRY(must("truncate", volume_->set_attributes(file_, growth)));
      content->resize(kMappedRange.end);
      if (PMFUSE_TRY(read(file_)) != content)
        return violation("growing the file shows stale bytes");
      volume_->forget(file_);
      PMFUSE_TRY(must("unlink", volume_->unlink(directory_, "f")));
    }
    PMFUSE_TRY(sync());
    if (volume_->coffers().extents.balance_of(volume_->coffer_of(directory_)).whole != 0)
      return violation("a whole extent is left, though its file has gone");
    PMFUSE_TRY(unmount(std::move(volume_)));
    return {};
  }

  std::optional<std::string> content;  // Nothing if there is no such file.
  std::string twin_content;            // As it was at the start.

 private:
  static constexpr std::uint64_t kStoredBytes = 8;
  static constexpr auto kDrop = [](const auto& /*value*/) {};

  Program(Medium& medium, MappingCase which) : medium_(medium), which_(which) {}

  Outcome<std::string> read(Ino file) {
    std::string bytes(kMappedRange.end, '\0');
    bytes.resize(
        PMFUSE_TRY(must("read", volume_->read(file, 0, std::as_writable_bytes(std::span(bytes))))));
    return bytes;
  }

  Outcome<> expect_all_sums(std::string_view when) {
    const auto add = [](Call& call, CachedInode& file) -> Result<std::uint64_t> {
      return add_missing_sums(call, file, kMappedRange);
    };
    const std::uint64_t missing =
        PMFUSE_TRY(must("summing", with_locked_file<LockMode::kWrite>(*volume_, file_, add)));
    if (missing == 0) return {};
    return violation(fmt::format("{}, {} pages have no checksum", when, missing));
  }

  Outcome<Offset> store(std::uint64_t offset) {
    const FileRange page = round_out({offset, offset + 1}, kPageBytes);
    const Offset at =
        PMFUSE_TRY(must("finding a page", find_mapped_pieces(*volume_, file_, page, 1)))[0].offset +
        offset % kPageBytes;
    const std::string data = data_of(offset, 0, kStoredBytes);
    medium_.copy(at, data.data(), data.size());
    if (offset < content->size()) content->replace(offset, data.size(), data);
    return at;
  }

  Medium& medium_;
  const MappingCase which_;
  Mount volume_;
  Ino directory_ = 0;
  Ino file_ = 0;
};

struct Step {
  std::string_view name;
  Outcome<> (*run)(Program&);
  bool may_tear = false;  // Each byte is then the old one or the new.
};

// The life of the file. Each step is cut short after those before it have run.
constexpr Step kSteps[] = {
    {"mapping a file, and storing to a hole",
     [](Program& p) { return p.map().and_then([&] { return p.store_and_flush(5000); }); }, true},
    {"storing to a reserved page, and calling fsync",
     [](Program& p) { return p.store_and_fsync(9000); }, true},
    {"cutting a mapped file short", [](Program& p) { return p.resize(6000); }},
    {"growing a mapped file", [](Program& p) { return p.resize(30000); }},
    {"storing to its new part", [](Program& p) { return p.store_and_flush(20000); }, true},
    {"appending to a mapped file", [](Program& p) { return p.append(5000); }},
    {"punching a mapped file", [](Program& p) { return p.punch(100, 8192); }, true},
    {"ending the last mapping", [](Program& p) { return p.unmap(); }},
    {"mapping the file again", [](Program& p) { return p.map(); }},
    {"removing a mapped file", [](Program& p) { return p.remove_while_mapped(); }},
};

// A read-only mapping keeps the checksums, so the second step has to erase them. A store that
// reached the medium ahead of that would make the page unreadable.
constexpr Step kCloneSteps[] = {
    {"mapping a clone for reading", [](Program& p) { return p.map(/*is_writable=*/false); }},
    {"mapping it for writing, and storing to a page that was shared",
     [](Program& p) { return p.map().and_then([&] { return p.store_and_flush(1000); }); }, true},
    {"ending a clone's last mapping", [](Program& p) { return p.unmap(); }},
    {"mapping it again, and storing to its last page",
     [](Program& p) { return p.map().and_then([&] { return p.store_and_flush(12500); }); }, true},
};

using FileState = std::optional<std::string>;

bool is_mix_of(const FileState& seen, const FileState& before, const FileState& after) {
  if (!seen || seen->size() != before->size()) return false;
  for (std::size_t i = 0; i < seen->size(); ++i) {
    if ((*seen)[i] != (*before)[i] && (*seen)[i] != (*after)[i]) return false;
  }
  return true;
}

Outcome<> check_step(CrashInjector& injector, MappingCase which, std::span<const Step> steps) {
  RewindableMedium& medium = injector.medium();
  PMFUSE_TRY(injector.reset(setup_of(which)));
  std::optional<Program> program = PMFUSE_TRY(Program::start(medium, which));
  for (const Step& earlier : steps.first(steps.size() - 1)) PMFUSE_TRY(earlier.run(*program));
  PMFUSE_TRY(program->sync());
  const Step& step = steps.back();
  const FileState before = program->content;
  const std::string twin = program->twin_content;
  FileState after;
  const auto work = [&] {
    Outcome<> done = step.run(*program);
    after = program->content;
    program.reset();
    return done;
  };
  return injector.crash_during(step.name, work, [&](bool returned) -> Outcome<> {
    PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));
    Program next = PMFUSE_TRY(Program::start(medium, which));
    const FileState& seen = next.content;
    if (next.twin_content != twin) return violation("the other copy of a clone has changed");
    if (seen != after && returned) return violation("the step has returned, and is not durable");
    if (seen != after && seen != before && !(step.may_tear && is_mix_of(seen, before, after)))
      return violation("the file is neither as it was before the step nor as after it");
    PMFUSE_TRY(next.check_recovery());
    return expect_no_fsck_errors(medium, "once the file has been removed");
  });
}

}  // namespace

Outcome<> check_mappings(MappingCase which, const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kMappingPoolBytes);
  const std::span<const Step> steps =
      which.is_clone ? std::span<const Step>(kCloneSteps) : std::span<const Step>(kSteps);
  for (std::size_t count = 1; count <= steps.size(); ++count)
    PMFUSE_TRY(check_step(injector, which, steps.first(count)));
  return {};
}

}  // namespace pmfuse::crashcheck
