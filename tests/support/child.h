// Processes that a test starts, and that end with it. Link the target `test_support`.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace pmfuse {

// The path of a program of this build, such as "pmfusectl".
std::string built_program(const std::string& name);

struct Finished {
  int status;          // As a shell gives it: the exit status, or 128 plus the signal.
  std::string output;  // Both stdout and stderr.
};
std::ostream& operator<<(std::ostream& stream, const Finished& finished);

// A child process, which is killed if it is still there at the end.
class Child {
 public:
  // Forks, and runs `body` for the exit status. It gets SIGTERM if the calling thread dies.
  explicit Child(const std::function<int()>& body);
  // `words[0]` is a full path. `prepare` runs in the child first, and may drop the right to see it.
  explicit Child(const std::vector<std::string>& words, const std::function<void()>& prepare = {});
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  pid_t pid() const { return pid_; }
  bool has_exited();
  void signal(int number);
  Finished wait();
  std::string output() const;  // So far.

 private:
  int output_fd_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

Finished run(const std::vector<std::string>& words, const std::function<void()>& prepare = {});
// Runs `script` with bash -e -o pipefail in `directory`, with this build's programs on the PATH.
Finished run_shell(const std::string& script, const std::string& directory = "/",
                   const std::function<void()>& prepare = {});
// For a child of root: becomes that user, in the group of the same number and in `groups`.
void become_user(uid_t user, const std::vector<gid_t>& groups = {});

}  // namespace pmfuse
