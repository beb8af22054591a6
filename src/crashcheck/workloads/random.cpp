// Seeded scripts. Each operation is drawn until the model accepts one, so all of them do something.
#include <fmt/core.h>

#include "crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {
namespace {

// What a long run leans towards, so that it crosses the thresholds that short ones cannot reach.
enum class Theme { kMixed, kDirectoryGrowth, kTreeGrowth, kFullPool, kCount };

constexpr std::size_t kLongRunOperations = 120;

class Writer {
 public:
  Writer(Rehearsal start, std::uint64_t seed) : rehearsal_(std::move(start)), dice_(seed) {}

  Script script() && { return std::move(script_); }
  Dice& dice() { return dice_; }

  bool add(const Action& action) {
    if (action.is_operation()) {
      if (!rehearsal_.apply(action)) return false;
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
    const Tree& tree = rehearsal_.model().tree();
    for (const auto& [path, id] : tree.paths()) {
      if (tree.is_coffer(id)) coffers.push_back(path);
    }
    const std::string durability(dice_.pick(kDurabilities));
    const std::uint64_t quota = dice_.below(3) * kExtentBytes;
    if (dice_.below(3) >= coffers.size()) {
      while (!add({Verb::kCoffer, any_name(), durability, {quota}})) {
      }
    } else {
      static constexpr std::array kVerbs = {Verb::kSetCoffer, Verb::kDeleteCoffer,
                                            Verb::kPurgeCoffer};
      add({dice_.pick(kVerbs), dice_.pick(coffers), durability, {quota}});
    }
  }

  // Grows /f to a few levels of index, and then empties it.
  void add_to_directory(bool growing) {
    const std::string path = fmt::format("/f/{}", growing ? ++names_ : 1 + dice_.below(names_));
    if (!growing) {
      add({Verb::kUnlink, path});
    } else if (dice_.one_in(2) || !add({Verb::kLink, any_file(), path})) {
      add({Verb::kCreate, path});
    }
  }

  void add_schedule() {
    const auto recent = [&] {
      return operations_ - dice_.below(std::min<std::size_t>(operations_, 5));
    };
    const std::uint64_t choice = dice_.below(operations_ == 0 ? 5 : 10);
    if (choice < 3) {
      add({Verb::kFsync, any_file()});
    } else if (choice < 5) {
      add({choice == 3 ? Verb::kSync : Verb::kStep});
    } else if (choice < 8) {
      add({Verb::kPersist, {}, {}, {recent()}});
    } else {
      add({Verb::kOverlap, {}, {}, {recent(), recent(), 1 + dice_.below(kFencesPerRound)}});
    }
  }

  void add_cleaning() {
    static constexpr std::array kVerbs = {Verb::kMove, Verb::kMove, Verb::kCompact};
    add(dice_.one_in(4) ? Action{Verb::kClean} : Action{dice_.pick(kVerbs), any_file()});
  }

  std::string any_file() {
    const Model& model = rehearsal_.model();
    if (!model.handles().empty() && dice_.one_in(4)) return dice_.pick(model.handles()).first;
    return any_path();
  }

 private:
  std::string any_path() {
    const auto paths = rehearsal_.model().tree().paths();
    return paths.empty() || dice_.one_in(paths.size() + 1) ? "/" : dice_.pick(paths).first;
  }

  // A name that may or may not be taken.
  std::string any_name() {
    std::string parent = dice_.one_in(3) ? "/" : any_path();
    if (parent != "/" && dice_.one_in(3)) return parent;
    const std::size_t length = dice_.one_in(8) ? 1 + dice_.below(255) : 1;
    return (parent == "/" ? "/" : parent + "/") +
           std::string(length, static_cast<char>('a' + dice_.below(8)));
  }

  // Any number up to `reach`, with a liking for small ones and for the edges of things.
  std::uint64_t any_amount(std::uint64_t reach) {
    static constexpr std::array<std::uint64_t, 8> kEdges = {0,    64,   192,       504,
                                                            4096, 8192, 128 << 10, 4 << 20};
    const std::uint64_t edge = dice_.pick(kEdges) + dice_.below(3);
    if (dice_.one_in(3) && edge != 0 && edge <= reach) return edge - 1;
    return dice_.below(1 + (reach >> dice_.below(std::bit_width(reach) - 5)));
  }

  Action draw(std::uint64_t reach, bool may_be_full) {
    using enum Verb;
    // Each verb once, and the common ones again.
    static constexpr std::array kCommon = {kCreate, kMkdir,  kUnlink, kRename,  kRename,
                                           kWrite,  kAppend, kAppend, kTruncate};
    const Verb verb = dice_.one_in(2)
                          ? dice_.pick(kCommon)
                          : static_cast<Verb>(dice_.below(static_cast<int>(kClose) + 1));
    static constexpr std::array kXattrs = {"user.small", "user.spilled", "security.capability"};
    const std::string handle = fmt::format("@{}", dice_.below(3));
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
        return {verb, any_file(), dice_.pick(kXattrs), {any_amount(5000)}};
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
        return {verb, any_file(), {}, {dice_.below(01000)}};
    }
  }

  Rehearsal rehearsal_;
  Dice dice_;
  Script script_;
  std::size_t operations_ = 0;
  std::uint64_t names_ = 0;
};

}  // namespace

Workload long_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort) {
  const auto theme = static_cast<Theme>(number % static_cast<int>(Theme::kCount));
  Writer writer(Rehearsal::after(kSmallTree), mix(seed, number));
  Dice& dice = writer.dice();
  const std::uint64_t reach = theme == Theme::kTreeGrowth ? 1ULL << 40 : 20000;
  for (std::size_t i = 0; i < kLongRunOperations; ++i) {
    if (theme == Theme::kFullPool && i % 30 == 0) {
      const std::string filler = fmt::format("/filler{}", i);
      writer.add({Verb::kCreate, filler});
      writer.add({Verb::kFill, filler});
    } else if (theme == Theme::kDirectoryGrowth && (i == 0 || !dice.one_in(8))) {
      const bool growing = i < kLongRunOperations / 2;
      for (int repeat = 0; repeat < (growing ? 2 : 4); ++repeat) writer.add_to_directory(growing);
    } else {
      writer.add_any(reach, theme == Theme::kFullPool);
    }
    if (dice.one_in(3)) writer.add_schedule();
    if (dice.one_in(20)) writer.add_cleaning();
    if (dice.one_in(40)) writer.add({Verb::kReclaimStep});
  }
  static constexpr std::array kModeTurns = {Mode::kAsync, Mode::kPaged, Mode::kAsync, Mode::kSync,
                                            Mode::kAsync};
  Workload workload{.mode = kModeTurns[number % kModeTurns.size()],
                    .effort = effort,
                    .pool_bytes = kPoolBytesMin + dice.below(2) * kExtentBytes,
                    .cpus = 1 + static_cast<unsigned>(dice.below(4)),
                    .backlog_records = dice.one_in(2) ? 8U : 64U};
  workload.script = std::move(writer).script();
  return workload;
}

Workload long_coffer_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort) {
  Writer writer(Rehearsal::after(""), mix(mix(seed, "coffers"), number));
  Dice& dice = writer.dice();
  const bool fills = number % 2 == 1;
  for (std::size_t i = 0; i < kLongRunOperations; ++i) {
    if (i < 2 || dice.one_in(10)) {
      writer.add_on_coffer();
    } else if (!fills || !dice.one_in(10) || !writer.add({Verb::kFill, writer.any_file()})) {
      writer.add_any(20000, true);
    }
    if (dice.one_in(3)) writer.add_schedule();
    if (dice.one_in(10)) writer.add_cleaning();
  }
  return {.script = std::move(writer).script(),
          .mode = number % 3 == 2 ? Mode::kPaged : Mode::kAsync,
          .effort = effort,
          .setup = "",
          .pool_bytes = kPoolBytesMin + 4 * kExtentBytes,
          .cpus = 1 + static_cast<unsigned>(number % 4)};
}

Script follow_up(const Tree& recovered, std::uint64_t seed) {
  Writer writer(Rehearsal(recovered), seed);
  Dice& dice = writer.dice();
  for (std::uint64_t left = dice.below(4); left > 0; --left) {
    for (std::uint64_t steps = dice.below(4); steps > 0; --steps) writer.add({Verb::kReclaimStep});
    if (dice.one_in(4)) {
      writer.add_on_coffer();
    } else {
      writer.add_any(10000, true);
    }
    if (dice.one_in(2)) writer.add_schedule();
  }
  if (!dice.one_in(4)) writer.add({Verb::kReclaim});
  if (dice.one_in(4)) writer.add_cleaning();
  if (dice.one_in(2)) writer.add({Verb::kFsync, writer.any_file()});
  return std::move(writer).script();
}

}  // namespace pmfuse::crashcheck
