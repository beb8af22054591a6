// The client's end of the line to the daemon (direct/line.h).
#pragma once

#include <sys/types.h>

#include "direct/line.h"
#include "direct/pulse.h"

namespace pmfuse {

// What the mount says of a direct coffer.
struct Directions {
  std::uint64_t address;
  CofferId coffer;
  std::string pool;
};

Outcome<Directions> ask_directions(const std::string& path);

struct Admission {
  Descriptor socket;
  Welcome welcome;
  std::array<Descriptor, 2> files{Descriptor(), Descriptor()};  // The block and the pulse.
};

// `path` is for messages.
Outcome<Admission> ask_to_join(const std::string& path, const Directions& directions,
                               int pool_file);

tl::unexpected<Problem> cannot_attach(const std::string& path, int error, std::string_view why);

// Out of the way of a program that counts on the lowest free number, or on select(2).
Descriptor copy_high(int descriptor);
// A program may close a descriptor behind the library's back, and open something else there.
std::pair<dev_t, ino_t> identity_of(int descriptor);

// The daemon, by way of the line.
class RemoteSteward final : public Steward {
 public:
  RemoteSteward(const Descriptor& socket, const Pulse& pulse)
      : socket_(socket), identity_(identity_of(socket.get())), pulse_(pulse) {}

  std::optional<std::uint32_t> grant_extent() override {
    const std::uint64_t extent = ask(Errand::kExtent).value;
    return extent == 0 ? std::nullopt : std::optional<std::uint32_t>(extent);
  }
  std::uint64_t grant_generations() override { return ask(Errand::kGenerations).value; }
  bool make_room() override { return ask(Errand::kMakeRoom).value != 0; }
  ExtentTable::Balance balance() override { return ask(Errand::kBalance).balance; }
  bool is_alive() const override { return pulse_.is_beating(); }

  Lock line_lock;

 private:
  ErrandResult ask(Errand::Kind kind);

  const Descriptor& socket_;
  const std::pair<dev_t, ino_t> identity_;
  const Pulse& pulse_;
};

}  // namespace pmfuse
