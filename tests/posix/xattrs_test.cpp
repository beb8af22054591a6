// Extended attributes and POSIX ACLs.

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Xattrs);

std::set<std::string> xattr_names_of(const std::string& path) {
  std::string list(64 << 10, '\0');
  list.resize(must(llistxattr(path.c_str(), list.data(), list.size())));
  std::set<std::string> names;
  for (std::size_t at = 0; at < list.size(); at = list.find('\0', at) + 1) names.emplace(&list[at]);
  return names;
}

TEST_P(Xattrs, OfEverySizeAndNamespaceSurviveGrowingAndShrinking) {
  create("file");
  must(mkdir("directory", 0755));
  must(symlink("file", "symlink"));
  const std::string longest = "user." + std::string(250, '\xff');
  const std::pair<std::string, std::string> places[] = {
      {"file", "user.a"},      {"file", longest},        {"file", "security.a"},
      {"directory", "user.a"}, {"symlink", "trusted.a"}, {"symlink", "security.a"}};
  for (const std::size_t bytes : {1, 65536, 0, 4097, 100}) {
    for (const auto& [path, name] : places) must(set_xattr(path, name, noise(name.size(), bytes)));
    remount();
    for (const auto& [path, name] : places) {
      EXPECT_TRUE(xattr_of(path, name) == noise(name.size(), bytes)) << path << " " << bytes;
    }
  }
  EXPECT_THAT(xattr_names_of("file"), testing::ElementsAre("security.a", "user.a", longest));
  must(removexattr("file", "user.a"));
  EXPECT_THAT(xattr_names_of("file"), testing::ElementsAre("security.a", longest));
}

TEST_P(Xattrs, Refusals) {
  create("file");
  must(chown("file", kAlice, kAlice));
  must(symlink("file", "symlink"));
  must(set_xattr("file", "user.a", "old", XATTR_CREATE));
  EXPECT_ERRNO(set_xattr("file", "user.a", "new", XATTR_CREATE), EEXIST);
  EXPECT_ERRNO(set_xattr("file", "user.b", "new", XATTR_REPLACE), ENODATA);
  EXPECT_ERRNO(set_xattr("file", "user.a", zeros(65537)), E2BIG);
  EXPECT_ERRNO(set_xattr("file", "user." + std::string(251, 'n'), ""), ERANGE);
  EXPECT_ERRNO(set_xattr("file", "user.", ""), EINVAL);
  EXPECT_ERRNO(set_xattr("file", "other.a", ""), EOPNOTSUPP);
  EXPECT_ERRNO(set_xattr("file", "system.a", ""), EOPNOTSUPP);
  EXPECT_ERRNO(set_xattr("file", "system.posix_acl_access", "nonsense"), EOPNOTSUPP);
  EXPECT_ERRNO(set_xattr("symlink", "user.a", ""), EPERM);
  EXPECT_ERRNO(getxattr("file", "user.b", nullptr, 0), ENODATA);
  EXPECT_ERRNO(removexattr("file", "user.b"), ENODATA);
  char small[2];
  EXPECT_ERRNO(listxattr("file", small, sizeof small), ERANGE);
  EXPECT_EQ(error_as(kBob, [] { return set_xattr("file", "user.a", "new"); }), EACCES);
  EXPECT_EQ(error_as(kAlice, [] { return set_xattr("file", "trusted.a", ""); }), EPERM);
  EXPECT_EQ(error_as(kAlice, [] { return set_xattr("file", "security.a", ""); }), EPERM);
  EXPECT_EQ(xattr_of("file", "user.a"), "old");
}

TEST_P(Xattrs, AnAclAndTheModeFollowEachOther) {
  const auto open_as = [](uid_t user, int flags, const std::vector<gid_t>& groups = {}) {
    return error_as(
        user, [&] { return open("file", flags); }, groups);
  };
  ASSERT_THAT(shell("touch file; chmod 600 file; setfacl -m u:65534:rw,g:70:r file"), Succeeds());
  EXPECT_EQ(mode_of("file"), 0660);
  EXPECT_EQ(open_as(kAlice, O_RDWR), 0);
  EXPECT_EQ(open_as(kBob, O_RDONLY), EACCES);
  EXPECT_EQ(open_as(kBob, O_RDONLY, {70}), 0);
  EXPECT_EQ(open_as(kBob, O_RDWR, {70}), EACCES);

  must(chmod("file", 0640));  // The group bits are the mask.
  EXPECT_EQ(open_as(kAlice, O_RDWR), EACCES);
  remount();
  EXPECT_EQ(open_as(kAlice, O_RDONLY), 0);
  EXPECT_THAT(
      shell("getfacl -cnE file"),
      Prints("user::rw-\nuser:65534:rw-\ngroup::---\ngroup:70:r--\nmask::r--\nother::---\n\n"));

  // An ACL that the mode can express is not stored.
  ASSERT_THAT(shell("setfacl --set u::rwx,g::r,o::- file"), Succeeds());
  EXPECT_EQ(mode_of("file"), 0740);
  EXPECT_THAT(xattr_names_of("file"), testing::IsEmpty());
  EXPECT_EQ(open_as(kAlice, O_RDONLY), EACCES);
}

TEST_P(Xattrs, ADefaultAclPassesDownInPlaceOfTheUmask) {
  ASSERT_THAT(shell(R"(
      mkdir top; setfacl -d --set u::rwx,u:65534:rwx,g::rx,o::r top
      umask 077; touch moved; mv moved top
      mkdir -p top/sub; touch top/sub/file; mkfifo top/fifo; ln -s x top/symlink
      setfacl -k top; touch top/later)"),
              Succeeds());
  for (int round = 0; round < 2; ++round, remount()) {
    EXPECT_THAT(shell("cd top; stat -c %a sub sub/file fifo symlink moved later"),
                Prints("774\n664\n664\n777\n600\n600\n"));
    EXPECT_THAT(shell("getfacl -cnE top/sub/file"),
                Prints("user::rw-\nuser:65534:rwx\ngroup::r-x\nmask::rw-\nother::r--\n\n"));
    EXPECT_THAT(xattr_names_of("top/sub"),
                testing::ElementsAre("system.posix_acl_access", "system.posix_acl_default"));
    for (const std::string path : {"top", "top/symlink", "top/moved", "top/later"}) {
      EXPECT_THAT(xattr_names_of(path), testing::IsEmpty()) << path;
    }
  }
}

}  // namespace
}  // namespace pmfuse
