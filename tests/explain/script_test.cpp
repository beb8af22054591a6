// The language of scripts.
#include "explain/script.h"

#include <gmock/gmock.h>

namespace pmfuse::explain {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using namespace std::string_view_literals;

// Each statement as its line and the crash checker's action.
std::vector<std::string> parsed(std::string_view text) {
  const Outcome<Script> script = parse_script("s", text);
  if (!script) return {script.error().message};
  std::vector<std::string> actions;
  for (const Statement& statement : script->statements)
    actions.push_back(std::to_string(statement.line) + " " + to_string(statement.action));
  return actions;
}

std::string mistake_in(std::string_view text) {
  const Outcome<Script> script = parse_script("s", text);
  return script ? "none" : script.error().message;
}

TEST(ExplainScript, SkipsCommentsAndBlankLines) {
  EXPECT_THAT(
      parsed("# it's a start\n\n \t\n\tcreate  a # the first; mkdir d\ncreate a#b;;persist;"),
      ElementsAre("4 create /a", "5 create /a#b", "5 sync"));
}

TEST(ExplainScript, TakesAnyLineEndAndAByteOrderMark) {
  for (const std::string_view text :
       {"create a\n\npersist\n", "create a\r\n\r\npersist\r\n", "create a\r\rpersist",
        "\xef\xbb\xbf"
        "create a\r\n\n\xef\xbb\xbfpersist"}) {
    EXPECT_THAT(parsed(text), ElementsAre("1 create /a", "3 sync")) << text;
  }
}

TEST(ExplainScript, QuotesAsAShellDoes) {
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

TEST(ExplainScript, ReadsPathsAndNumbers) {
  EXPECT_THAT(parsed("mkdir ./d/; create //d//./a; fsync .; chmod / 0700; write a 4K; write a 1 0"),
              ElementsAre("1 mkdir /d", "1 create /d/a", "1 fsync /", "1 chmod / 700",
                          "1 append /a 4096", "1 write /a 0 1"));
}

TEST(ExplainScript, NamesEachMistakeAndItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"touch a", "there is no command 'touch'"},
      {"\x1b[2J", "there is no command '\\x1b[2J'"},
      {"create", "too few words for 'create NAME'"},
      {"write a", "too few words"},
      {"create my file", "quote a name that has spaces"},
      {"create \"a", "the quote \" is not closed"},
      {"create a\\", "ends in a backslash"},
      {"create ''", "cannot be empty"},
      {"rmdir /", "is the root"},
      {"create d/../a", "has '..'"},
      {"create " + std::string(256, 'x'), "is over 255 bytes long"},
      {"write a 5,000", "'5,000' is not a number of bytes from 1 to 65536"},
      {"write a 0", "from 1 to 65536"},
      {"write a 1 -1", "from 0 to 262144"},
      {"truncate a 1G", "from 0 to 262144"},
      {"chmod a 888", "'888' is not a mode"},
      {"setxattr a k 1", "does not start with 'user.'"},
      {"setxattr a user.k 505", "from 1 to 504"},
      {std::string("create a\0b"sv), "NUL byte"}};
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(mistake_in("persist\r\n" + line + "\r\npersist"),
                testing::AllOf(StartsWith("s:2: "), HasSubstr(message)));
  }
}

TEST(ExplainScript, ReportsSeveralMistakesAtOnce) {
  EXPECT_THAT(mistake_in("mv a b\ncreate a\nwrite a x"),
              testing::MatchesRegex("s:1: [^\n]*'mv'[^\n]*\ns:3: 'x'[^\n]*"));
}

TEST(ExplainScript, RefusesWhatIsNoScript) {
  EXPECT_THAT(mistake_in("# nothing\n"), HasSubstr("there is no command in it"));
  EXPECT_THAT(mistake_in("\xff\xfep\0e\0"sv), HasSubstr("UTF-16"));
  EXPECT_THAT(mistake_in(std::string(kScriptBytesMax + 1, '\n')), HasSubstr("over 1 MiB"));
  EXPECT_THAT(
      mistake_in("write a 64K; write a 64K 0; write a 64K; write a 64K\nwrite a 1\nwrite a 1"),
      testing::Eq("s:2: a script can write 256K in all; write less"));
  std::string steps;
  for (std::size_t i = 0; i < kStepsMax; ++i) steps += "persist\n";
  EXPECT_EQ(mistake_in(steps), "none");
  EXPECT_THAT(mistake_in(steps + "persist\n"), StartsWith("s:61: a script can have 60 steps"));
}

}  // namespace
}  // namespace pmfuse::explain
