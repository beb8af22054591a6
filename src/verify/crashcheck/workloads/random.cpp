// Seeded scripts. Each operation is drawn until the model accepts one, so all of them do something.
#include <fmt/format.h>

#include "verify/crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {
namespace {

// What a long run leans towards, so that the run crosses the thresholds that short runs cannot
// reach.
enum class Theme { kMixed, kDirectoryGrowth, kTreeGrowth, kFullPool, kCount };

constexpr std::size_t kLongRunOperations = 120;

class ScriptGenerator {
 public:
  ScriptGenerator(DryRun start, std::uint64_t seed) : dry_run_(std::move(start)), rng_(seed) {}

  Script script() && { return std::move(script_); }
  Rng& rng() { return rng_; }

  bool add(const Action& action) {
    if (action.is_operation()) {
      if (!dry_run_.apply(action)) return false;
      ++operations_;
    }
    script_.push_back(action);
    return true;
  }

  void add_any(std::uint64_t reach, bool may_be_full) {
    while (!add(draw(reach, may_be_full))) {
    }
  }

  void add_on_coffer() {
    std::vector<std::string> coffers;
    const Tree& tree = dry_run_.model().tree();
    for (const auto& [path, id] : tree.paths()) {
      if (tree.is_coffer(id)) coffers.push_back(path);
    }
    const std::string durability(rng_.pick(kDurabilities));
    const std::uint64_t quota = rng_.below(3) * kExtentBytes;
    if (rng_.below(3) >= coffers.size()) {
      while (!add({Verb::kCoffer, any_name(), durability, {quota}})) {
      }
    } else {
      static constexpr std::array kVerbs = {Verb::kSetCoffer, Verb::kDeleteCoffer,
                                            Verb::kPurgeCoffer};
      add({rng_.pick(kVerbs), rng_.pick(coffers), durability, {quota}});
    }
  }

  void add_chattr() {
    static constexpr std::array kFlags = {"i", "a", "dA", "-"};
    add({Verb::kChattr, any_file(), rng_.pick(kFlags)});
  }

  // A copy that can share pages. False if it has not drawn two files that are fit for that.
  bool add_clone() {
    constexpr int kDrawsMax = 16;
    const Model& model = dry_run_.model();
    const auto any_page = [&] { return rng_.one_in(2) ? 0 : rng_.below(4) * kPageBytes; };
    for (int i = 0; i < kDrawsMax; ++i) {
      const Action copy{Verb::kCopy,
                        any_file(),
                        any_file(),
                        {any_page(), any_page(), (1 + rng_.below(4)) * kPageBytes}};
      if (model.tree().files.at(*model.find(copy.path)).size_bytes > copy.numbers[0] && add(copy))
        return true;
    }
    return false;
  }

  // Changes the content of a file, if it draws one.
  bool add_on_content(bool may_be_full) {
    const Action action = draw(3 * kPageBytes, may_be_full);
    const bool fits = action.verb == Verb::kTruncate || action.verb == Verb::kUnlink ||
                      (action.verb >= Verb::kWrite && action.verb <= Verb::kClose);
    return fits && action.verb != Verb::kCopy && add(action);
  }

  // Grows /f to a few levels of index, and then empties it.
  void add_to_directory(bool growing) {
    const std::string path = fmt::format("/f/{}", growing ? ++names_ : 1 + rng_.below(names_));
    if (!growing) {
      add({Verb::kUnlink, path});
    } else if (rng_.one_in(2) || !add({Verb::kLink, any_file(), path})) {
      add({Verb::kCreate, path});
    }
  }

  void add_schedule() {
    const auto recent = [&] {
      return operations_ - rng_.below(std::min<std::size_t>(operations_, 5));
    };
    const std::uint64_t choice = rng_.below(operations_ == 0 ? 5 : 10);
    if (choice < 3) {
      add({Verb::kFsync, any_file()});
    } else if (choice < 5) {
      add({choice == 3 ? Verb::kSync : Verb::kStep});
    } else if (choice < 8) {
      add({Verb::kPersist, {}, {}, {recent()}});
    } else {
      add({Verb::kOverlap, {}, {}, {recent(), recent(), 1 + rng_.below(kFencesPerRound)}});
    }
  }

  void add_cleaning() {
    static constexpr std::array kVerbs = {Verb::kMove, Verb::kMove, Verb::kCompact};
    add(rng_.one_in(4) ? Action{Verb::kClean} : Action{rng_.pick(kVerbs), any_file()});
  }

  std::string any_file() {
    const Model& model = dry_run_.model();
    if (!model.handles().empty() && rng_.one_in(4)) return rng_.pick(model.handles()).first;
    return any_path();
  }

 private:
  std::string any_path() {
    const auto paths = dry_run_.model().tree().paths();
    return paths.empty() || rng_.one_in(paths.size() + 1) ? "/" : rng_.pick(paths).first;
  }

  // A name that may or may not be taken.
  std::string any_name() {
    std::string parent = rng_.one_in(3) ? "/" : any_path();
    if (parent != "/" && rng_.one_in(3)) return parent;
    const std::size_t length = rng_.one_in(8) ? 1 + rng_.below(255) : 1;
    return (parent == "/" ? "/" : parent + "/") +
           std::string(length, static_cast<char>('a' + rng_.below(8)));
  }

  // Any number up to `reach`, with a liking for small ones and for the edges of things.
  std::uint64_t any_amount(std::uint64_t reach) {
    static constexpr std::array<std::uint64_t, 8> kEdges = {0,    64,   192,       504,
                                                            4096, 8192, 128 << 10, 4 << 20};
    const std::uint64_t edge = rng_.pick(kEdges) + rng_.below(3);
    if (rng_.one_in(3) && edge != 0 && edge <= reach) return edge - 1;
    return rng_.below(1 + (reach >> rng_.below(std::bit_width(reach) - 5)));
  }

  Action draw(std::uint64_t reach, bool may_be_full) {
    using enum Verb;
    // Each verb once, and the common ones again.
    static constexpr std::array kCommon = {kCreate, kMkdir,  kUnlink, kRename,  kRename,
                                           kWrite,  kAppend, kAppend, kTruncate};
    const Verb verb = rng_.one_in(2) ? rng_.pick(kCommon)
                                     : static_cast<Verb>(rng_.below(static_cast<int>(kClose) + 1));
    static constexpr std::array kXattrs = {"user.small", "user.spilled", "security.capability"};
    const std::string handle = fmt::format("@{}", rng_.below(3));
    const std::uint64_t bytes = 1 + any_amount(9000);
    switch (verb) {
      case kCreate:
      case kMkdir:
      case kMknod:
      case kUnlink:
      case kRmdir:
      case kSymlink:
        return {verb, any_name(), {}, {bytes}};
      case kLink:
        return {verb, any_file(), any_name()};
      case kRename:
      case kRenameNoreplace:
      case kExchange:
      case kWhiteout:
        return {verb, any_name(), any_name()};
      case kTmpfile:
        return {verb, any_path(), handle};
      case kOpen:
        return {verb, any_name(), handle};
      case kClose:
        return {verb, handle};
      case kSetxattr:
      case kRemovexattr:
        return {verb, any_file(), rng_.pick(kXattrs), {any_amount(5000)}};
      case kTruncate:
        return {verb, any_file(), {}, {any_amount(reach)}};
      case kAppend:
        return {verb, any_file(), {}, {bytes}};
      case kCopy:
        return {verb, any_file(), any_file(), {any_amount(9000), any_amount(reach), bytes}};
      case kPunch:
        return {verb, any_file(), {}, {any_amount(reach), 1 + any_amount(reach)}};
      case kWrite:
      case kAllocate:
      case kReserve:
        return {verb, any_file(), {}, {any_amount(reach), bytes}};
      case kZero:
      case kFill:
        // A ZERO_RANGE that runs out of space does not say how far it got.
        return {may_be_full ? kWrite : kZero, any_file(), {}, {any_amount(reach), bytes}};
      default:
        return {verb, any_file(), {}, {rng_.below(01000)}};
    }
  }

  DryRun dry_run_;
  Rng rng_;
  Script script_;
  std::size_t operations_ = 0;
  std::uint64_t names_ = 0;
};

}  // namespace

Workload long_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort) {
  const auto theme = static_cast<Theme>(number % static_cast<int>(Theme::kCount));
  ScriptGenerator generator(DryRun::after(kSmallTree), mix(seed, number));
  Rng& rng = generator.rng();
  const std::uint64_t reach = theme == Theme::kTreeGrowth ? 1ULL << 40 : 20000;
  for (std::size_t i = 0; i < kLongRunOperations; ++i) {
    if (theme == Theme::kFullPool && i % 30 == 0) {
      const std::string filler = fmt::format("/filler{}", i);
      generator.add({Verb::kCreate, filler});
      generator.add({Verb::kFill, filler});
    } else if (theme == Theme::kDirectoryGrowth && (i == 0 || !rng.one_in(8))) {
      const bool growing = i < kLongRunOperations / 2;
      for (int repeat = 0; repeat < (growing ? 2 : 4); ++repeat)
        generator.add_to_directory(growing);
    } else {
      generator.add_any(reach, theme == Theme::kFullPool);
    }
    if (rng.one_in(3)) generator.add_schedule();
    if (rng.one_in(20)) generator.add_cleaning();
    if (rng.one_in(40)) generator.add({Verb::kReclaimStep});
  }
  static constexpr std::array kModeTurns = {Mode::kAsync, Mode::kPaged, Mode::kAsync, Mode::kSync,
                                            Mode::kAsync};
  Workload workload{.mode = kModeTurns[number % kModeTurns.size()],
                    .effort = effort,
                    .pool_bytes = kPoolBytesMin + rng.below(2) * kExtentBytes,
                    .cpus = 1 + static_cast<unsigned>(rng.below(4)),
                    .backlog_records = rng.one_in(2) ? 8U : 64U};
  workload.script = std::move(generator).script();
  return workload;
}

Workload long_coffer_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort) {
  ScriptGenerator generator(DryRun::after(""), mix(mix(seed, "coffers"), number));
  Rng& rng = generator.rng();
  const bool fills = number % 2 == 1;
  for (std::size_t i = 0; i < kLongRunOperations; ++i) {
    if (i < 2 || rng.one_in(10)) {
      generator.add_on_coffer();
    } else if (number % 3 == 0 && rng.one_in(8)) {
      generator.add_chattr();
    } else if (!fills || !rng.one_in(10) || !generator.add({Verb::kFill, generator.any_file()})) {
      generator.add_any(20000, true);
    }
    if (rng.one_in(3)) generator.add_schedule();
    if (rng.one_in(10)) generator.add_cleaning();
  }
  return {.script = std::move(generator).script(),
          .mode = number % 3 == 2 ? Mode::kPaged : Mode::kAsync,
          .effort = effort,
          .setup = "",
          .pool_bytes = kPoolBytesMin + 4 * kExtentBytes,
          .cpus = 1 + static_cast<unsigned>(number % 4)};
}

Workload long_clone_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort) {
  constexpr std::string_view kSetup = "create /a; append /a 9000; create /b; create /c";
  ScriptGenerator generator(DryRun::after(kSetup), mix(mix(seed, "clones"), number));
  Rng& rng = generator.rng();
  const bool fills = number % 4 == 3;
  for (std::size_t i = 0; i < kLongRunOperations / 3; ++i) {
    for (const char* path : {"/a", "/b", "/c"}) generator.add({Verb::kCreate, path});
    if (fills && i % 16 == 8 && generator.add({Verb::kCreate, "/d"}))
      generator.add({Verb::kFill, "/d"});
    for (bool is_added = rng.one_in(2) && generator.add_clone(); !is_added;)
      is_added = generator.add_on_content(fills);
    if (rng.one_in(3)) generator.add_schedule();
    if (rng.one_in(10)) generator.add_cleaning();
  }
  return {.script = std::move(generator).script(),
          .mode = kModes[number % kModes.size()],
          .effort = effort,
          .setup = std::string(kSetup),
          .pool_bytes = with_extents(1),
          .cpus = 1 + static_cast<unsigned>(number % 2)};
}

Script follow_up(const Tree& recovered, std::uint64_t seed) {
  ScriptGenerator generator(DryRun(recovered), seed);
  Rng& rng = generator.rng();
  for (std::uint64_t left = rng.below(4); left > 0; --left) {
    for (std::uint64_t steps = rng.below(4); steps > 0; --steps)
      generator.add({Verb::kReclaimStep});
    if (rng.one_in(4)) {
      generator.add_on_coffer();
    } else if (!rng.one_in(3) || !generator.add_clone()) {
      generator.add_any(10000, true);
    }
    if (rng.one_in(2)) generator.add_schedule();
  }
  if (!rng.one_in(4)) generator.add({Verb::kReclaim});
  if (rng.one_in(4)) generator.add_cleaning();
  if (rng.one_in(2)) generator.add({Verb::kFsync, generator.any_file()});
  return std::move(generator).script();
}

}  // namespace pmfuse::crashcheck
