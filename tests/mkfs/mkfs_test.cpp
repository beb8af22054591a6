// The program itself, and sizes as people write them.

#include <fmt/format.h>

#include "base/sizes.h"
#include "format/provision.h"
#include "media/scratch.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;

class Mkfs : public testing::Test {
 protected:
  // Returns the exit status, and leaves what was printed in `output_`.
  int run(const std::string& arguments, const std::string& program = "mkfs.pmfuse") {
    const Finished done = run_shell(program + " " + arguments);
    output_ = done.output;
    return done.status;
  }

  TestDirectory scratch_{"/dev/shm"};
  const std::string path_ = scratch_ / "pool";
  std::string output_;
};

TEST_F(Mkfs, MakesAPoolAndWillNotMakeItAgainUnlessForced) {
  ASSERT_EQ(run("--size 8m --label home " + path_), 0) << output_;
  const PmSuperblock superblock = must(open_or_format(path_, {}, {})).superblock;
  EXPECT_EQ(superblock.size_bytes, 8 * kMib);
  EXPECT_EQ(label_of(superblock), "home");
  EXPECT_THAT(output_, HasSubstr(uuid_of(superblock)));

  const std::string before = fingerprint(path_);
  EXPECT_EQ(run(path_), 1);
  EXPECT_THAT(output_, HasSubstr("holds a pmfuse pool labelled 'home'; give --force"));
  EXPECT_EQ(fingerprint(path_), before);

  EXPECT_EQ(run("-f -q " + path_), 0);
  EXPECT_EQ(output_, "");
  EXPECT_NE(uuid_of(must(open_or_format(path_, {}, {})).superblock), uuid_of(superblock));
}

TEST_F(Mkfs, TurnsChecksumsOnUnlessToldNotTo) {
  for (const auto& [option, is_on] :
       {std::pair{"", true}, {"--checksums on", true}, {"--checksums off", false}}) {
    ASSERT_EQ(run(fmt::format("-f --size 4m {} {}", option, path_)), 0) << output_;
    EXPECT_EQ(must(open_or_format(path_, {}, {})).superblock.has(Feature::kChecksums), is_on);
  }
  EXPECT_EQ(run("-f --checksums perhaps " + path_), 2);
}

TEST_F(Mkfs, TellsMistakesFromRefusalsAndCreatesNothing) {
  const std::tuple<std::string, int, const char*> cases[] = {
      {"--size lots", 2, "is not a size"},
      {"--size=-1G", 2, "is not a size"},
      {"--fast", 2, "--help"},
      {"--size 0", 1, "too small"},
      {"--size 1M", 1, "too small"},
      {"--size 8000T", 1, "smaller pool"},
      {"--size 8M --label " + std::string(65, 'x'), 1, "shorten it to 64"},
      {"--force", 1, "does not exist"}};
  for (const auto& [arguments, status, phrase] : cases) {
    EXPECT_EQ(run(arguments + " " + path_), status) << arguments;
    EXPECT_THAT(output_, HasSubstr(phrase));
    EXPECT_EQ(fingerprint(path_), "missing");
  }
}

TEST_F(Mkfs, RunsUnderTheGenericMkfs) {
  if (::access("/sbin/mkfs", X_OK) != 0) GTEST_SKIP() << "util-linux's mkfs is not installed";
  ASSERT_EQ(run("-t pmfuse --size 4M " + path_, "/sbin/mkfs"), 0) << output_;
  EXPECT_FALSE(must(open_or_format(path_, {}, {})).formatted);
}

TEST(Sizes, AreReadInEveryUsualForm) {
  for (const char* text :
       {"1G", "1g", "1GiB", "1GB", "1gb", "1 GiB", "1024M", "1073741824", "1073741824B"}) {
    EXPECT_EQ(must(parse_size(text)), 1024 * kMib) << text;
  }
  EXPECT_EQ(must(parse_size("1.5G")), 1536 * kMib);
  EXPECT_EQ(must(parse_size("0.5k")), 512);
  EXPECT_EQ(must(parse_size("2T")), 2 * kMib * kMib);
}

TEST(Sizes, RejectAnythingElse) {
  for (const char* text :
       {"", "G", ".", "-1G", "1.5", "1X", "1GG", "1Gi", "1.2.3G", "1e9", "0x10", "1G "}) {
    EXPECT_TRUE(is_refused(parse_size(text), EINVAL, "is not a size")) << text;
  }
  EXPECT_TRUE(is_refused(parse_size("99999999999999999999"), ERANGE, "too large"));
}

TEST(Sizes, AreWrittenInTheLargestUnit) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536 * kMib), "1.5 GiB");
  EXPECT_EQ(format_size(~0ULL), "16 EiB");
}

}  // namespace
}  // namespace pmfuse
