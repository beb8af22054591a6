// Reading a process's status and mappings from /proc.

#include "media/device/process_files.h"

#include <sys/sysmacros.h>

#include <csignal>

#include <gmock/gmock.h>

#include "support/files.h"

namespace pmfuse {
namespace {

using testing::FieldsAre;

TEST(ProcessFiles, AFieldIsFoundOnlyByItsWholeNameAtTheStartOfALine) {
  const TestDirectory process;
  write_file(process / "status",
             "Name:\tShdPnd: ff\nTgid:\t17\nPPid:\t3\nPid:\t18\nGroups:\t \n"
             "ShdPnd:\t0000000000000100\n");
  const ProcessStatus status(process.path());
  EXPECT_EQ(status.id("Pid"), 18);
  EXPECT_EQ(status.bits("ShdPnd"), signal_bit(SIGKILL));
  EXPECT_EQ(status.field("Groups").str(), "\t ");
  EXPECT_FALSE(status.has("VmSize"));
  EXPECT_EQ(ProcessStatus(process / "gone").id("Pid"), 0);
  EXPECT_EQ(ProcessStatus("/proc/self").id("Tgid"), getpid());
}

TEST(ProcessFiles, AFilesNameCannotPassForADevice) {
  const TestDirectory process;
  write_file(process / "maps",
             "1000-3000 rw-s 00005000 00:2f 17    /mnt/a 00:2f 18 b\n"
             "3000-4000 rw-s 00000000 08:01 9     /disk/c 00:2f 17 d\n"
             "4000-5000 r-xp 00000000 00:2f 19    /mnt/e\n"
             "5000-6000 ---p 00000000 00:2f 17    /mnt/a\n");
  EXPECT_THAT(read_mappings(process.path(), makedev(0, 0x2f)).value(),
              testing::ElementsAre(FieldsAre(0x1000, 0x3000, 0x5000, 17, true, true, true),
                                   FieldsAre(0x4000, 0x5000, 0, 19, false, false, true),
                                   FieldsAre(0x5000, 0x6000, 0, 17, false, false, false)));
  EXPECT_FALSE(read_mappings(process / "gone", makedev(0, 0x2f)));
}

}  // namespace
}  // namespace pmfuse
