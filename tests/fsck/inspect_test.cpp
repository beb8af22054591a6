// pmfusectl inspect: it shows what the engine wrote, writes nothing, and survives any damage.
#include "verify/inspect/inspect.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "fsck/damage_cases.h"
#include "support/mounted_pool.h"

namespace pmfuse {
namespace {

using Json = nlohmann::ordered_json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::uint64_t kAllRows = UINT64_MAX;

Json inspect(SimulatedMedium& medium, std::string_view path = {}) {
  Json json = (path.empty() ? inspect_pool(medium, kAllRows) : inspect_path(medium, path, kAllRows))
                  .value();
  medium.discard_private();
  return json;
}

Json row_where(const Json& rows, const std::string& name, const Json& value) {
  for (const Json& row : rows) {
    if (row.value(name, Json()) == value) return row;
  }
  return {};
}

std::uint64_t sum_of(const Json& rows, const std::string& name, std::string_view kind = {}) {
  std::uint64_t sum = 0;
  for (const Json& row : rows) sum += kind.empty() || row["kind"] == kind ? row.value(name, 0U) : 0;
  return sum;
}

TEST(Inspect, ShowsCoffersAndExtentsAsTheEngineSeesThem) {
  const auto medium = sample_image(Sample::kCoffers).restore();
  const Json json = inspect(*medium);
  EXPECT_EQ(json["superblock"]["label"], "sample");
  EXPECT_EQ(sum_of(json["extents"], "count"), medium->size_bytes() / kExtentBytes);
  const auto engine = mount_sample(*medium, /*read_only=*/true);
  EXPECT_EQ(json["coffers"].size(), engine->admin().list_coffers().size());
  for (const CofferInfo& info : engine->admin().list_coffers()) {
    const Json row = row_where(json["coffers"], "id", info.id);
    EXPECT_EQ(row["path"], engine->admin().path_of_coffer(info.id).value());
    EXPECT_EQ(row["extents"], info.extents);
    EXPECT_EQ(row["root_inode"], std::uint64_t{info.root});
    EXPECT_EQ(row["state"], "clean");
  }
  EXPECT_EQ(row_where(json["coffers"], "path", "/box")["quota_bytes"], kBoxQuotaBytes);
  EXPECT_EQ(row_where(json["coffers"], "path", "/box/dir/inner")["mode"], "sync");
  EXPECT_EQ(row_where(json["coffers"], "path", "/direct")["mode"], "direct");
  EXPECT_THAT(json.dump(), Not(HasSubstr("damage")));
}

TEST(Inspect, ShowsTreesIndexesAndXattrs) {
  const auto medium = sample_image(Sample::kCoffers).restore();
  const ObjectFinder finder(*medium);
  const Json big = inspect(*medium, "/box/big");
  EXPECT_EQ(big["inode"]["offset"], std::uint64_t{finder.inode("/box/big")});
  EXPECT_EQ(big["inode"]["size"], 34 * kPageBytes + 5);
  EXPECT_EQ(sum_of(big["tree"], "pages", "data"), 35U);
  const Json far = row_where(inspect(*medium, "/box/sparse")["tree"], "slots", "2.0.0");
  EXPECT_EQ(far["first_page"], 2048);
  EXPECT_EQ(std::memcmp(medium->bytes_at(far["offset"].get<std::uint64_t>()), "<far@0>", 7), 0);
  EXPECT_EQ(sum_of(inspect(*medium, "/box/reserved")["tree"], "pages", "unwritten"), 2U);
  EXPECT_EQ(inspect(*medium, "/box/link")["inode"]["inline_data"], "small");

  const Json many = inspect(*medium, "/box/many")["index"];
  EXPECT_EQ(many[0]["kind"], "node");
  EXPECT_EQ(row_where(many, "name", "f39")["inode"], finder.inode("/box/many/f39") / kInodeBytes);
  EXPECT_EQ(row_where(inspect(*medium, "/")["index"], "name", "box")["type"], "gate");
  const Json xattrs = inspect(*medium, "/box/attrs")["xattrs"];
  EXPECT_EQ(row_where(xattrs, "name", "user.inline")["value"], "1");
  EXPECT_EQ(row_where(xattrs, "name", "user.paged")["size"], 5000);
}

TEST(Inspect, ShowsSumsSharedPagesAndSnapshots) {
  const auto medium = sample_image(Sample::kShared).restore();
  const Json pool = inspect(*medium);
  EXPECT_EQ(pool["superblock"]["features"], "checksums clones");
  EXPECT_EQ(pool["coffers"][0]["features"], "checksums clones");
  EXPECT_GE(sum_of(pool["extents"], "shared_pages"), 34U);
  EXPECT_TRUE(row_where(pool["extents"], "use", "home").contains("map_sum"));

  const Json tree = inspect(*medium, "/dir/clone")["tree"];
  EXPECT_EQ(sum_of(tree, "summed_pages"), 35U);
  EXPECT_EQ(row_where(tree, "slots", "0.0")["share_count"], 2);
  EXPECT_EQ(row_where(tree, "slots", "0.0")["shared"], true);
  EXPECT_FALSE(row_where(tree, "slots", "0.1").contains("shared"));
  // The CRC-32C of "small" is the inverse of this.
  EXPECT_EQ(row_where(inspect(*medium, "/link")["links"], "link", "parent")["sum"], "812206b6/5");
  EXPECT_EQ(inspect(*medium, "/backups/monday")["inode"]["flags"], "snapshot snapshot-top");
  EXPECT_EQ(inspect(*medium, "/backups/monday/file")["inode"]["flags"], "checked snapshot");
}

TEST(Inspect, FollowsPathsAndNumbers) {
  const auto medium = sample_image(Sample::kCoffers).restore();
  const ObjectFinder finder(*medium);
  const auto offset_of = [&](const std::string& path) {
    return inspect(*medium, path)["inode"]["offset"];
  };
  const auto number = [](Offset inode) { return "#" + std::to_string(inode / kInodeBytes); };
  EXPECT_EQ(offset_of("#1"), finder.inode("/"));
  EXPECT_EQ(offset_of("box//dir/./inner/"), finder.inode("/box/dir/inner"));
  EXPECT_EQ(offset_of("/../box/dir/inner/../../.."), finder.inode("/"));
  EXPECT_EQ(offset_of(number(finder.gate("/box"))), finder.gate("/box"));
  EXPECT_EQ(offset_of(number(finder.gate("/box")) + "/big"), finder.inode("/box/big"));
  const std::pair<const char*, int> mistakes[] = {
      {"/nothing", ENOENT}, {"/top/x", ENOTDIR},      {"#", EINVAL},
      {"#x", EINVAL},       {"#99999999999", EINVAL}, {"#2", EIO}};
  for (const auto& [path, error] : mistakes) {
    EXPECT_EQ(inspect_path(*medium, path, kAllRows).error().error, error) << path;
  }
}

TEST(Inspect, ShowsWhatACrashLeftAndWritesNothing) {
  const auto medium = sample_image(Sample::kCoffersCrashed).restore();
  const Json json = inspect(*medium);
  EXPECT_FALSE(row_where(json["intents"], "state", "sealed").is_null());
  EXPECT_FALSE(row_where(json["coffers"], "state", "abandoned").is_null());
  EXPECT_EQ(inspect(*medium, "/box/dir/sub/moved")["inode"]["type"], "fifo");
  EXPECT_EQ(medium->shared_stores(), 0U);
}

TEST(Inspect, EndsWhateverTheDamage) {
  for (const DamageCase& damage_case : damage_cases()) {
    SCOPED_TRACE(damage_case.name);
    const auto medium = damage_case.on(damage_case.sample);
    const std::uint64_t stores = medium->shared_stores();
    EXPECT_THAT(inspection_text(inspect(*medium)), HasSubstr("extents"));
    const Outcome<Json> json = inspect_path(*medium, damage_case.path, kAllRows);
    EXPECT_NE(json ? inspection_text(*json) : json.error().message, "");
    EXPECT_EQ(medium->shared_stores(), stores);
  }
}

TEST(Inspect, MarksDamageAndShowsTheRest) {
  for (const char* name :
       {"IndexLoop", "ChainLoop", "Name", "TreeHeight", "TreeNode", "InodeBit", "DestroyedFile",
        "XattrValue", "PointerIntoAnotherCoffer", "WholePageOutOfPlace"}) {
    const DamageCase& damage_case = damage_case_named(name);
    EXPECT_THAT(inspect(*damage_case.on(damage_case.sample), damage_case.path).dump(),
                HasSubstr("\"damage\""))
        << name;
  }
  EXPECT_EQ(
      sum_of(inspect(*damage_case_named("TreeNode").on(Sample::kClean), "/big")["tree"], "pages"),
      1024U + 2 * 32 + 3);
}

class InspectProgram : public MountTest {};

TEST_F(InspectProgram, WaitsForAnUnmountAndIsSafeForTerminals) {
  MountedPool mount;
  const auto inspect_program = [&](const std::string& rest) {
    return run_shell("pmfusectl inspect " + mount.pool().path() + " " + rest);
  };
  write_file(mount / "\x1b[2J\xff", "\x1b]0;title\a");
  ASSERT_EQ(mount.shell("touch a b c").status, 0);
  const Finished refused = inspect_program("");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("unmount it"), HasSubstr("pmfusectl stats")));
  EXPECT_THAT(run_shell("pmfusectl inspect " + mount.path()).output, HasSubstr("is a directory"));

  mount.unmount();
  EXPECT_THAT(inspect_program("").output, AllOf(HasSubstr("superblock"), HasSubstr("clean")));
  EXPECT_THAT(inspect_program("/").output,
              AllOf(HasSubstr(R"(\x1b[2J\xff)"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(inspect_program(R"($'\e[2J\xff')").output,
              AllOf(HasSubstr(R"(\x1b]0;title\x07)"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(inspect_program("/ --limit 1").output, HasSubstr("and 3 more"));
  EXPECT_EQ(Json::parse(inspect_program("/ --json --limit 0").output)["index"].size(), 4U);
  EXPECT_THAT(inspect_program("/d --json").output, HasSubstr(R"("error": "ENOENT")"));
}

}  // namespace
}  // namespace pmfuse
