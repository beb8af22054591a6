// What an explanation says of the engine: its events, its two views and its power cuts.
#include <set>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "verify/explain/explain.h"

namespace pmfuse::explain {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::UnorderedElementsAre;

Explanation explanation_of(std::string_view text, Site dropped = {}) {
  Outcome<Explanation> explanation =
      crashcheck::parse_script("s", text).and_then([&](const crashcheck::ParsedScript& script) {
        return explain_script(script, {.dropped = dropped});
      });
  if (!explanation) throw std::runtime_error(explanation.error().message);
  return *std::move(explanation);
}

// The first event of that step, from 1, with such a headline.
const Event& event_of(const Explanation& explanation, std::size_t step, std::string_view headline) {
  for (const Event& event : explanation.steps.at(step - 1).events) {
    if (std::string(name_of(event.kind)) + " " + event.subject == headline) return event;
  }
  throw std::runtime_error("no '" + std::string(headline) + "' in:\n" + to_text(explanation));
}

std::vector<std::string> trees_after(const Explanation& explanation, const Event& event) {
  std::vector<std::string> trees;
  for (const CrashState& state : explanation.cuts.at(event.cut).states)
    trees.push_back(state.tree + (state.is_broken() ? "!" : ""));
  return trees;
}

const Box& box_of(const Explanation& explanation, const std::vector<std::size_t>& view,
                  std::string_view title) {
  for (const std::size_t index : view) {
    if (explanation.boxes.at(index).title == title) return explanation.boxes[index];
  }
  throw std::runtime_error("no box " + std::string(title));
}

const Box::Row& row_of(const Box& box, std::string_view field) {
  const auto row = std::ranges::find(box.rows, field, &Box::Row::field);
  if (row == box.rows.end()) throw std::runtime_error("no row " + std::string(field));
  return *row;
}

std::vector<std::string> allowed_at_end(std::string_view script) {
  const Explanation explanation = explanation_of(script);
  std::vector<std::string> trees;
  for (const AllowedTree& allowed : explanation.steps.back().allowed.trees)
    trees.push_back(allowed.tree + " " + allowed.condition);
  return trees;
}

std::vector<std::string> commit_points(const ScriptStep& step) {
  std::vector<std::string> fences;
  for (const Event& event : step.events) {
    if (event.is_commit_point) fences.push_back(event.subject);
  }
  return fences;
}

TEST(Explain, ACreateMaySurviveFromItsStoreAndMustFromItsFence) {
  const Explanation explanation = explanation_of("create a; persist");
  const auto trees = [&](const std::string& headline) {
    return trees_after(explanation, event_of(explanation, 2, headline));
  };
  EXPECT_EQ(explanation.steps[0].events.back().subject, "no flush and no fence");
  EXPECT_THAT(trees("fence prepare"), ElementsAre("no files"));
  EXPECT_THAT(trees("store inode(/).root.durable"), ElementsAre("no files", "a"));
  EXPECT_THAT(trees("fence commit"), ElementsAre("a"));
  EXPECT_EQ(explanation.cuts[event_of(explanation, 2, "fence prepare").cut].states[0].leaked_bytes,
            512 + 64);
  EXPECT_FALSE(explanation.breaks_contract());
}

TEST(Explain, MarksOneCommitPointInEachRound) {
  const Explanation explanation = explanation_of("create a; persist; mkdir d; persist; persist");
  EXPECT_THAT(commit_points(explanation.steps[0]), ElementsAre());
  EXPECT_THAT(commit_points(explanation.steps[1]), ElementsAre("commit"));
  EXPECT_THAT(commit_points(explanation.steps[3]), ElementsAre("intent"));
  EXPECT_THAT(commit_points(explanation.steps[4]), ElementsAre());
}

TEST(Explain, LinesGoFromDirtyToFlushedToDurable) {
  const Explanation explanation = explanation_of("create a; persist");
  const auto name_row = [&](const Event& event) {
    const Box::Row& row = row_of(box_of(explanation, event.durable, "entry(a)"), "name");
    return row.lines + " " + row.value;
  };
  EXPECT_EQ(name_row(event_of(explanation, 1, "store entry(a)")), "d junk");
  EXPECT_EQ(name_row(event_of(explanation, 2, "flush entry(a)")), "f junk");
  EXPECT_EQ(name_row(event_of(explanation, 2, "fence prepare")), "p a");
}

TEST(Explain, TheViewsDifferUntilTheCommit) {
  const Explanation explanation = explanation_of("create a; persist");
  const Event& prepared = event_of(explanation, 2, "fence prepare");
  const Box& entry = box_of(explanation, prepared.latest, "entry(a)");
  EXPECT_EQ(entry.standing, "reachable");
  EXPECT_EQ(row_of(box_of(explanation, prepared.latest, "inode(/)"), "root").points_to,
            entry.object);
  EXPECT_EQ(row_of(box_of(explanation, prepared.durable, "inode(/)"), "root").points_to, -1);
  EXPECT_EQ(box_of(explanation, prepared.durable, "inode(a)").standing, "leaked");
  const Event& committed = event_of(explanation, 2, "fence commit");
  EXPECT_EQ(box_of(explanation, committed.durable, "inode(a)").standing, "reachable");
}

TEST(Explain, AnFsyncTakesOnlyTheRecordsThatItNeeds) {
  const Explanation explanation =
      explanation_of("create a; create b; persist; chmod a 600; write b 9; write b 1; fsync b");
  EXPECT_THAT(event_of(explanation, 6, "record 5").details, Contains("after  record 4"));
  EXPECT_EQ(explanation.steps[6].events.front().subject, "The caller takes records 4, 5");
  EXPECT_THAT(explanation.steps[6].events.back().pending, ElementsAre(3));
  EXPECT_THAT(trees_after(explanation, explanation.steps[6].events.back()),
              ElementsAre("a, b (10 bytes from step 5 and step 6)"));
}

TEST(Explain, AllowsAnEmptyFileAfterASaveByTruncation) {
  EXPECT_THAT(
      allowed_at_end("create a; write a 4; fsync a; truncate a 0; write a 4"),
      ElementsAre("a (4 bytes from step 2) if no pending step survives", "a if step 4 survives",
                  "a (1 to 3 bytes from step 5) if step 4 and part of step 5 survive",
                  "a (4 bytes from step 5) if steps 4, 5 survive"));
}

TEST(Explain, AllowsUnrelatedStepsInAnyOrderButNoOthers) {
  EXPECT_THAT(
      allowed_at_end("create a; create b; sync; chmod a 600; chmod b 600; unlink b"),
      UnorderedElementsAre("a, b if no pending step survives", "a (mode 600), b if step 4 survives",
                           "a, b (mode 600) if step 5 survives", "a if steps 5, 6 survive",
                           "a (mode 600), b (mode 600) if steps 4, 5 survive",
                           "a (mode 600) if steps 4 to 6 survive"));
  EXPECT_THAT(allowed_at_end("create a; create b; sync; chmod a 600; chmod b 600; fsync b"),
              ElementsAre("a, b (mode 600) if no pending step survives",
                          "a (mode 600), b (mode 600) if step 4 survives"));
}

TEST(Explain, AllowsAnOverwriteToComeEarlyOrTornButNotWithinAWord) {
  EXPECT_THAT(allowed_at_end("create a; write a 16; sync; rename a b; write b 16 at 0"),
              IsSupersetOf({"a (16 bytes from step 5) if step 5 survives",
                            "a (16 bytes from step 2 and step 5, torn) if part of step 5 survives",
                            "b (16 bytes from step 2) if step 4 survives"}));
  EXPECT_THAT(allowed_at_end("create a; write a 8; sync; write a 8 at 0"),
              ElementsAre("a (8 bytes from step 2) if no pending step survives",
                          "a (8 bytes from step 4) if step 4 survives"));
}

// The two lists have different sources: the oracle's history, and images of the real engine.
TEST(Explain, EveryMountedTreeIsAmongTheAllowed) {
  for (const std::string_view script :
       {"create a; write a 100; link a b; chmod a 600; write b 50 at 80; unlink a; step; sync",
        "mkdir d; mkdir e; create d/a; sync; rename d e/d; write e/d/a 9; chown e 1; persist 6",
        "create a; write a 99; sync; write a 40 at 0; write a 40 at 20; punch a 8 80; fsync a",
        "tmpfile / @h; write @h 9; link @h a; create b; copy a b 0 0 9; allocate b 0 99; sync"}) {
    const Explanation explanation = explanation_of(script);
    std::set<std::string> before = {"no files"};
    for (const ScriptStep& step : explanation.steps) {
      std::set<std::string> after;
      for (const AllowedTree& allowed : step.allowed.trees) after.insert(allowed.tree);
      before.insert(after.begin(), after.end());
      for (const Event& event : step.events) {
        EXPECT_THAT(event.kind == EventKind::kReturn ? after : before,
                    IsSupersetOf(trees_after(explanation, event)))
            << step.text << " in " << script;
      }
      before = after;
    }
  }
}

TEST(Explain, ListsATreeForEachStepWhenThereAreTooMany) {
  std::string creates;
  std::string changes;
  for (const char name : std::string_view("abcdefg")) {
    creates += std::string("create ") + name + ";";
    changes += std::string(";chmod ") + name + " 600";
  }
  const Explanation explanation = explanation_of(creates + "sync" + changes);
  const Allowed& six = explanation.steps[13].allowed;
  EXPECT_TRUE(six.is_complete);
  EXPECT_EQ(six.trees.size(), 64);
  const Allowed& seven = explanation.steps[14].allowed;
  EXPECT_FALSE(seven.is_complete);
  ASSERT_EQ(seven.trees.size(), 8);
  EXPECT_EQ(seven.trees.back().tree, "a, b, c, d, e, f, g (mode 600)");
  EXPECT_THAT(to_text(explanation), HasSubstr("too many more to list"));
}

TEST(Explain, TheDurableViewShowsWhatAMountWouldReplay) {
  const Explanation explanation = explanation_of("mkdir d; persist");
  const auto root_link = [&](const std::string& headline) {
    const Box::Row& row =
        row_of(box_of(explanation, event_of(explanation, 2, headline).durable, "inode(/)"), "root");
    return row.value + " > " + row.replayed_value;
  };
  EXPECT_EQ(root_link("flush intent"), "null > ");
  EXPECT_EQ(root_link("fence intent"), "null > entry(d)");
  EXPECT_EQ(root_link("fence commit"), "entry(d) > ");
  const Box& made =
      box_of(explanation, event_of(explanation, 2, "fence intent").durable, "inode(d)");
  EXPECT_EQ(made.standing + " > " + made.replayed_standing, "unreachable > reachable");
}

TEST(Explain, TellsWhereAFilesBytesCameFrom) {
  const Explanation explanation =
      explanation_of("create a; write a 1000; persist; write a 1000 0; truncate a 2K; persist");
  EXPECT_THAT(trees_after(explanation, event_of(explanation, 4, "store page(a,0)")),
              ElementsAre("a (1000 bytes from step 2)", "a (1000 bytes from step 4)",
                          "a (1000 bytes from step 2 and step 4, torn)"));
  EXPECT_THAT(trees_after(explanation, explanation.steps.back().events.back()),
              ElementsAre("a (2048 bytes from step 4, some zeros)"));
}

TEST(Explain, WithoutItsIntentARenameLeavesBothNamesOrNeither) {
  constexpr std::string_view kScript = "mkdir d; create a; persist; rename a d/b; persist";
  const auto trees = [](const Explanation& explanation) {
    return trees_after(explanation, event_of(explanation, 5, "store inode(a).selector"));
  };
  EXPECT_THAT(trees(explanation_of(kScript)), ElementsAre("d/, d/b"));
  EXPECT_THAT(trees(explanation_of(kScript, FenceSite::kIntent)),
              UnorderedElementsAre("a, d/", "d/, d/b", "a, d/, d/b!", "d/!"));
}

TEST(Explain, NamesTheLostStoresThatBreakAPool) {
  const Explanation explanation =
      explanation_of("create a; write a 300; persist", FenceSite::kStreamedData);
  EXPECT_TRUE(event_of(explanation, 2, "fence streamed-data").is_dropped);
  const CrashState& worst = explanation.cuts.back().states.back();
  EXPECT_THAT(worst.tree, HasSubstr("junk"));
  EXPECT_THAT(worst.cause, testing::StartsWith("stores to page(a,0) are lost"));
}

TEST(Explain, ASlotThatIsUsedAgainGetsANewName) {
  const Explanation explanation =
      explanation_of("create a; persist; unlink a; persist; create a; create b");
  EXPECT_THAT(event_of(explanation, 5, "record 3").details,
              Contains("new    inode(a)#2, entry(a)#2"));
  EXPECT_THAT(event_of(explanation, 6, "record 4").details, Contains("new    inode(b), entry(b)"));
}

// An address in the text would be a place that the symbols has no name for.
TEST(Explain, NamesEveryPlaceInEveryStructure) {
  std::string script =
      "mkdir d; create d/a; write d/a 20; write d/a 9000; write d/a 10 200K; link d/a b;"
      "setxattr b user.s 4; setxattr b user.l 300; symlink s 400; chmod d 700; fsync b;"
      "truncate b 5000; truncate b 9000; mkdir e; rename e d/e; exchange s d/e; create " +
      std::string(255, 'n') + ";";
  for (int i = 0; i < 8; ++i) script += "create f" + std::to_string(i) + ";";
  const Explanation explanation =
      explanation_of(script + "persist; rename f1 b; unlink d/a; rmdir s; persist");
  EXPECT_FALSE(explanation.breaks_contract());
  EXPECT_THAT(to_text(explanation), Not(HasSubstr("0x")));
  std::vector<std::string> titles;
  for (const Box& box : explanation.boxes) titles.push_back(box.title);
  EXPECT_THAT(titles, IsSupersetOf({"node(/)", "node(d/a)#2", "page(d/a,50)", "page(s,0)",
                                    "value(b:user.l)", "entry(nnnnnnnnnnnn...nnnnnnnnnnnn)"}));
}

TEST(Explain, ARefusedStepNamesItsLine) {
  const auto refusal = [](std::string_view text) {
    const Outcome<Explanation> explanation =
        explain_script(crashcheck::parse_script("s", text).value());
    return explanation ? "none" : explanation.error().message;
  };
  EXPECT_EQ(refusal("create a\n\ncreate 'a'"), "s:3: create 'a': File exists");
  EXPECT_THAT(refusal("fsync a"), HasSubstr("s:1: fsync a: No such file"));
  EXPECT_THAT(refusal("mkdir d\nwrite d 1"), HasSubstr("s:2: write d 1: Is a directory"));
  EXPECT_THAT(refusal("symlink s 1\nchmod s 600"), HasSubstr("s:2: chmod s 600: "));
}

}  // namespace
}  // namespace pmfuse::explain
