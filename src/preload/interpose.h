// Standing in for a function of libc.
//
// A stand-in is named stand_in_NAME in C++ and NAME in the symbol table. That keeps it clear of
// libc's own declarations, with their redirections and fortified inline forms.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <optional>

namespace pmfuse::preload {

static_assert(sizeof(long) == 8, "open and open64, and their like, are taken to be the same");

// What a call returns to the program, with errno set. Empty if the kernel must make the call.
using Answer = std::optional<long>;

// The function that a stand-in hides. All are looked up when the library loads, since dlsym is not
// safe in a signal handler; only a call from an earlier constructor looks one up on the spot.
struct alignas(16) Hidden {
  void* address() {
    void* const known = found.load(std::memory_order_relaxed);
    return known != nullptr ? known : look_up();
  }
  void* look_up();

  const char* name;
  std::atomic<void*> found{nullptr};
};

}  // namespace pmfuse::preload

// NOLINTBEGIN(bugprone-macro-parentheses)

// Starts a stand-in that has no use for the function that it hides.
#define PMFUSE_REPLACE(type, name, parameters)                                              \
  extern "C" [[gnu::visibility("default")]] type stand_in_##name parameters __asm__(#name); \
  type stand_in_##name parameters

// Starts one that can call it, as PMFUSE_NEXT(name).
#define PMFUSE_INTERPOSE(type, name, parameters)                                      \
  [[gnu::section("pmfuse_hidden"), gnu::used]] constinit Hidden hidden_##name{#name}; \
  PMFUSE_REPLACE(type, name, parameters)
#define PMFUSE_NEXT(name) reinterpret_cast<decltype(&stand_in_##name)>(hidden_##name.address())

// Another name for a stand-in.
#define PMFUSE_ALIAS(other, name)          \
  extern "C" [[gnu::visibility("default"), \
               gnu::alias(#name)]] decltype(stand_in_##name) stand_in_##other __asm__(#other)

// A whole stand-in: `direct` gives an Answer, or leaves the call to libc.
#define PMFUSE_SERVE(type, name, parameters, arguments, direct)            \
  PMFUSE_INTERPOSE(type, name, parameters) {                               \
    if (const Answer answer = (direct)) return static_cast<type>(*answer); \
    return PMFUSE_NEXT(name) arguments;                                    \
  }

// A whole stand-in for a call that is always libc's, once `ready` is true. If not, it returns
// `failure` with the errno that `ready` has set.
#define PMFUSE_FORWARD(type, name, parameters, arguments, ready, failure) \
  PMFUSE_INTERPOSE(type, name, parameters) {                              \
    return (ready) ? PMFUSE_NEXT(name) arguments : (failure);             \
  }

// NOLINTEND(bugprone-macro-parentheses)
