// The language of scripts, and the limits that explain puts on a script.
#include <gmock/gmock.h>

#include "verify/crashcheck/script/parser.h"
#include "verify/explain/limits.h"

namespace pmfuse::explain {
namespace {

using crashcheck::parse_script;
using crashcheck::ParsedScript;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using namespace std::string_view_literals;

// Each statement as its line and its action.
std::vector<std::string> parsed(std::string_view text) {
  const Outcome<ParsedScript> script = parse_script("s", text);
  if (!script) return {script.error().message};
  std::vector<std::string> actions;
  for (const crashcheck::Statement& statement : script->statements)
    actions.push_back(std::to_string(statement.line) + " " + to_string(statement.action));
  return actions;
}

std::string mistake_in(std::string_view text) {
  const Outcome<> checked = parse_script("s", text).and_then(check_limits);
  return checked ? "none" : checked.error().message;
}

TEST(Script, SkipsCommentsAndBlankLines) {
  EXPECT_THAT(
      parsed("# it's a start\n\n \t\n\tcreate  a # the first; mkdir d\ncreate a#b;;persist;"),
      ElementsAre("4 create /a", "5 create /a#b", "5 sync"));
}

TEST(Script, TakesAnyLineEndAndAByteOrderMark) {
  for (const std::string_view text :
       {"create a\n\npersist\n", "create a\r\n\r\npersist\r\n", "create a\r\rpersist",
        "\xef\xbb\xbf"
        "create a\r\n\n\xef\xbb\xbfpersist"}) {
    EXPECT_THAT(parsed(text), ElementsAre("1 create /a", "3 sync")) << text;
  }
}

TEST(Script, QuotesAsAShellDoes) {
  const auto name = [](const std::string& word) {
    return parse_script("s", "create " + word).value().statements.at(0).action.path;
  };
  EXPECT_EQ(name(R"("my file")"), "/my file");
  EXPECT_EQ(name(R"(my\ file)"), "/my file");
  EXPECT_EQ(name(R"('a;b #c "d" \')"), R"(/a;b #c "d" \)");
  EXPECT_EQ(name(R"("it's \"\\\n")"), R"(/it's "\\n)");
  EXPECT_EQ(name(R"(a'b c'"d")"), "/ab cd");
  EXPECT_EQ(name("$HOME*"), "/$HOME*");
  EXPECT_EQ(name("@handle"), "/@handle");
  EXPECT_EQ(name("\xff\x1b"), "/\xff\x1b");
}

TEST(Script, ReadsPathsAndNumbers) {
  EXPECT_THAT(parsed("mkdir ./d/; create //d//./a; fsync .; chmod / 0700; write a 4K; write a 1 0"),
              ElementsAre("1 mkdir /d", "1 create /d/a", "1 fsync /", "1 chmod / 700",
                          "1 append /a 4096", "1 write /a 1 at 0"));
}

TEST(Script, ReadsEveryFormOfWrite) {
  for (const char* text : {"write a 10 at 3", "write /a 10 at 3", "write a 10 3", "write /a 3 10"})
    EXPECT_THAT(parsed(text), ElementsAre("1 write /a 10 at 3")) << text;
  EXPECT_THAT(
      parsed("open a @h; write @h 3 10; write /a 10; append a 10"),
      ElementsAre("1 open /a @h", "1 write @h 10 at 3", "1 append /a 10", "1 append /a 10"));
}

TEST(Script, AHandleIsANameUntilItIsBound) {
  EXPECT_THAT(
      parsed("fsync @h; open @h @h; fsync @h; fsync /@h; unlink @h"),
      ElementsAre("1 fsync /@h", "1 open /@h @h", "1 fsync @h", "1 fsync /@h", "1 unlink /@h"));
}

TEST(Script, PrintsAsItIsParsed) {
  for (const std::string text :
       {"coffer /k sync 0", "chmod /a 640", "copy /a /b 1 2 3", "setxattr / user.a 9", "sync",
        "persist 2", R"(rename "/my file" "/it's; \"a\\b\"")"})
    EXPECT_THAT(parsed(text), ElementsAre("1 " + text));
}

TEST(Script, NamesEachMistakeAndItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"touch a", "there is no command 'touch'; write 'create PATH'"},
      {"mv a b", "write 'rename PATH PATH'"},
      {"echo hi >a", "after 'truncate FILE 0' for a '>'"},
      {"sync a", "for one file, write 'fsync FILE'"},
      {"mkdir -p d", "a command has no options"},
      {"chmod 600 a", "in 'chmod FILE MODE'"},
      {"Create a", "did you mean 'create'?"},
      {"renmae a b", "did you mean 'rename'?"},
      {"persit", "did you mean 'persist'?"},
      {"frobnicate", "--help lists them"},
      {"\x1b[2J", "there is no command '\\x1b[2J'"},
      {"create", "too few words for 'create PATH'"},
      {"write a", "too few words"},
      {"create a && fsync a", "separate commands with ';'"},
      {"create my file", "quote a name that has spaces"},
      {"create \"a", "the quote \" is not closed"},
      {"create a\\", "ends in a backslash"},
      {"create ''", "cannot be empty"},
      {"rmdir /", "is the root"},
      {"create d/../a", "has '..'"},
      {"create " + std::string(256, 'x'), "is over 255 bytes long"},
      {"write a 5,000", "'5,000' is not a number of bytes"},
      {"append a 1G", "up to 16 MiB"},
      {"write a 65K", "up to 64K at a time"},
      {"write a 1 -1", "'-1' is not a number of bytes"},
      {"write a 1 at", "too few words"},
      {"write a 1 to 2", "too many words for 'write FILE BYTES [at OFFSET]'"},
      {"write /a 1 2", "write '2 at 1' or '1 at 2'"},
      {"truncate a 1G", "offsets and sizes up to 256K"},
      {"close a", "'a' is not a handle"},
      {"coffer k fast 0", "write async, sync or direct"},
      {"persist x", "'x' is not a number"},
      {"chmod a 888", "'888' is not a mode"},
      {"setxattr a k 1", "does not start with 'user.'"},
      {"setxattr a user.k 505", "up to 504 bytes"},
      {std::string("create a\0b"sv), "NUL byte"}};
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(mistake_in("persist\r\n" + line + "\r\npersist"),
                testing::AllOf(StartsWith("s:2: "), HasSubstr(message)));
  }
}

TEST(Script, ReportsSeveralMistakesAtOnce) {
  EXPECT_THAT(mistake_in("mv a b\ncreate a\nwrite a x"),
              testing::MatchesRegex("s:1: [^\n]*'mv'[^\n]*\ns:3: 'x'[^\n]*"));
}

TEST(Script, RefusesWhatIsNoScript) {
  EXPECT_THAT(mistake_in("# nothing\n"), HasSubstr("there is no command in it"));
  EXPECT_THAT(mistake_in("\xff\xfep\0e\0"sv), HasSubstr("UTF-16"));
  EXPECT_THAT(mistake_in(std::string(crashcheck::kScriptBytesMax + 1, '\n')),
              HasSubstr("over 1 MiB"));
  EXPECT_THAT(
      mistake_in("write a 64K; write a 64K 0; write a 64K; write a 64K\nwrite a 1\nwrite a 1"),
      testing::Eq("s:2: write a 1: a script can write 256K in all; write less"));
  std::string steps;
  for (std::size_t i = 0; i < kStepsMax; ++i) steps += "persist\n";
  EXPECT_EQ(mistake_in(steps), "none");
  EXPECT_THAT(mistake_in(steps + "persist\n"),
              StartsWith("s:61: persist: a script can have 60 steps"));
}

}  // namespace
}  // namespace pmfuse::explain
