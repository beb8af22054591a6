// Every suite's main. In a sanitizer build it also fails the run for a report by any process that
// the tests have started, even one whose status nobody looks at, such as a daemon that is killed.
#include <gmock/gmock.h>

#include "base/cpu.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#include <sanitizer/common_interface_defs.h>

#include <filesystem>
#include <fstream>
#include <iostream>

namespace {

constexpr const char* kReportsVariable = "PMFUSE_TEST_REPORTS";

int run_tests() {
  // A test may run this program again, and the first then collects the reports.
  if (getenv(kReportsVariable) != nullptr || GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  std::string folder = std::filesystem::temp_directory_path() / "pmfuse-reports.XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  std::filesystem::permissions(folder, std::filesystem::perms::all);  // For other users.
  setenv(kReportsVariable, folder.c_str(), 1);
  const std::string path = folder + "/report";
  for (const char* variable : {"ASAN_OPTIONS", "TSAN_OPTIONS"}) {
    const char* const options = getenv(variable);
    setenv(variable, ((options != nullptr ? options : "") + (":log_path=" + path)).c_str(), 1);
  }
  // This process goes on reporting to stderr, where a report that ends it can still be read.
  static const std::string child_path = path;
  pthread_atfork(nullptr, nullptr, [] { __sanitizer_set_report_path(child_path.c_str()); });

  int status = RUN_ALL_TESTS();
  for (const auto& report : std::filesystem::directory_iterator(folder)) {
    std::cout << "A sanitizer has reported:\n" << std::ifstream(report.path()).rdbuf() << std::endl;
    status = 1;
  }
  std::filesystem::remove_all(folder);
  return status;
}

}  // namespace
#else
static int run_tests() { return RUN_ALL_TESTS(); }
#endif

#ifdef __SANITIZE_THREAD__
// This test's children exit with a pool open on purpose, so nobody joins the pool's threads. And a
// test that runs a Session itself needs what the daemon has (tools/pmfuse/main.cpp).
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "thread:OwnPool_WhatWasSyncedOrLeftAtExitSurvives\n"
         "race:fuse/session/abort_guard.cpp";
}
#endif

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  // Each CPU allocates from pages of its own, so exact counts of space would depend on where the
  // scheduler put the test. The threads that a test starts still see their real CPUs.
  pmfuse::pretend_cpu(0);
  return run_tests();
}
