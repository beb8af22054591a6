// An explanation as text. What a power cut could leave is printed wherever it changes, and at the
// end of each step, there with the trees of every other schedule of the persister.
#include <fmt/format.h>

#include "verify/explain/explain.h"
#include "verify/explain/wording.h"

namespace pmfuse::explain {
namespace {

constexpr int kSubjectColumns = 30;
// Parameters of the terminal's "select graphic rendition".
constexpr std::string_view kPlain;
constexpr std::string_view kBold = "1";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kCyan = "36";

// The size of a leak creeps up with each store to the map, which is not worth a line each time.
bool show_the_same(const PowerCut& a, const PowerCut& b) {
  return std::ranges::equal(a.states, b.states, &CrashState::is_like);
}

class Printer {
 public:
  Printer(const Explanation& explanation, bool with_colour)
      : explanation_(explanation), with_colour_(with_colour) {}

  std::string print() && {
    for (const ScriptStep& step : explanation_.steps) {
      line(kBold, fmt::format("{:<3}{}", &step - explanation_.steps.data() + 1, step.text));
      for (const Event& event : step.events) print(event, step);
      text_ += '\n';
    }
    print_ending();
    return std::move(text_);
  }

 private:
  void line(std::string_view style, std::string_view text) {
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    text_ += with_colour_ && !style.empty() ? fmt::format("\033[{}m{}\033[m\n", style, text)
                                            : fmt::format("{}\n", text);
  }

  void print(const Event& event, const ScriptStep& step) {
    const PowerCut& cut = explanation_.cuts[event.cut];
    if (event.kind == EventKind::kCall) {
      line(kPlain, fmt::format("   {}.", event.subject));
      for (const std::string& detail : event.details) line(kPlain, fmt::format("   {}.", detail));
      shown_ = &cut;
      is_fresh_ = false;
    } else if (event.kind == EventKind::kReturn) {
      if (!is_fresh_ || cut.states != shown_->states) print(cut);
      print_others(step.allowed, cut);
      line(kPlain, fmt::format("   Done, with {}.", event.subject));
    } else {
      print_details(event);
      is_fresh_ = false;
      const bool is_fence = event.kind == EventKind::kFence;
      if (!show_the_same(cut, *shown_) || (is_fence && cut.states != shown_->states)) print(cut);
    }
  }

  void print_details(const Event& event) {
    const std::string_view style = event.is_dropped                  ? kRed
                                   : event.is_commit_point           ? kGreen
                                   : event.kind == EventKind::kFence ? kBold
                                                                     : kPlain;
    std::string_view kind = name_of(event.kind);
    std::string subject = event.subject + (event.is_commit_point ? "   <== COMMIT POINT" : "");
    const int columns = event.kind == EventKind::kRecord ? 2 : kSubjectColumns;
    for (std::size_t i = 0; i == 0 || i < event.details.size(); ++i) {
      line(style,
           fmt::format("   {:<7}{:<{}}  {}", std::exchange(kind, ""), std::exchange(subject, ""),
                       columns, event.details.empty() ? "" : event.details[i]));
    }
  }

  void print(const PowerCut& cut) {
    std::string_view lead = "a power cut leaves";
    for (const CrashState& state : cut.states) {
      std::string text = fmt::format("   | {:>18}: {}", std::exchange(lead, "or"), state.tree);
      if (state.leaked_bytes != 0)
        text += fmt::format("  [up to {} bytes to reclaim]", state.leaked_bytes);
      if (!state.is_broken()) {
        line(kCyan, text);
        continue;
      }
      line(kRed, text + "   <== BROKEN");
      const auto is_it = [&](const CrashState& old) { return old.is_like(state); };
      if (std::ranges::any_of(shown_->states, is_it)) continue;
      line(kPlain, fmt::format("   | {:18}  {}", "", state.fault));
      line(kPlain, fmt::format("   | {:18}  when {}", "", state.cause));
    }
    shown_ = &cut;
    is_fresh_ = true;
  }

  void print_others(const Allowed& allowed, const PowerCut& cut) {
    for (const auto& [tree, condition] : allowed.trees) {
      if (std::ranges::count(cut.states, tree, &CrashState::tree) != 0) continue;
      line(kCyan, fmt::format("   | {:>18}: {}  [{}]", "or", tree, condition));
      has_others_ = true;
    }
    if (allowed.is_complete) return;
    line(kCyan, fmt::format("   | {:>18}: too many more to list: any of those steps together, with "
                            "any write in part",
                            "or"));
  }

  void print_ending() {
    if (has_others_) {
      line(kPlain,
           "A real persister may run at any moment, so the contract also allows each tree with an "
           "'if'.");
    }
    if (const std::size_t pending = explanation_.steps.back().events.back().pending.size()) {
      line(kPlain, fmt::format("The script ends with {} pending; add 'persist' to see the rest.",
                               counted(pending, "record")));
    }
    if (explanation_.persisted_records != 0) {
      line(kPlain,
           fmt::format("With commit={}, {} became durable: {} through an intent, {} without.",
                       explanation_.commit_mode, counted(explanation_.persisted_records, "record"),
                       explanation_.records_with_intent,
                       explanation_.persisted_records - explanation_.records_with_intent));
    }
    const auto sampled = std::ranges::count(explanation_.cuts, false, &PowerCut::tried_all);
    line(kPlain,
         fmt::format("The power was cut at {} points: {} with every possible crash image, "
                     "{} with a sample.",
                     explanation_.cuts.size(), std::ssize(explanation_.cuts) - sampled, sampled));
    const std::string without =
        explanation_.dropped.empty() ? "" : " without " + explanation_.dropped;
    if (explanation_.breaks_contract()) {
      line(kRed, fmt::format("The contract is broken{}.", without));
    } else {
      line(kPlain, fmt::format("Each image was mounted, and kept the contract{}.", without));
    }
  }

  const Explanation& explanation_;
  const bool with_colour_;
  std::string text_;
  const PowerCut* shown_ = nullptr;  // What the reader takes to be true.
  bool is_fresh_ = false;            // shown_ is the last thing printed.
  bool has_others_ = false;
};

}  // namespace

std::string to_text(const Explanation& explanation, bool with_colour) {
  return Printer(explanation, with_colour).print();
}

}  // namespace pmfuse::explain
