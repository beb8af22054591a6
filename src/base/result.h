// How a call says no.
//
// A file operation refuses with an errno (Result). Setting something up fails with a sentence for
// the user (Outcome). Damaged media is a third thing (format/damage.h), and a bug is a fourth
// (base/check.h).
#pragma once

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include <tl/expected.hpp>

namespace pmfuse {

// A value, or a positive errno.
template <class T = void>
using Result = tl::expected<T, int>;

inline tl::unexpected<int> refuse(int error) { return tl::unexpected(error); }

struct Problem {
  int error;            // The nearest errno, for callers that branch on it.
  std::string message;  // Names the cause and the next step.
};

template <class T = void>
using Outcome = tl::expected<T, Problem>;

inline tl::unexpected<Problem> problem(int error, std::string message) {
  return tl::unexpected(Problem{error, std::move(message)});
}

// For an error that needs no more words than its own.
inline Problem plain_problem(int error) { return {error, std::strerror(error)}; }
inline tl::unexpected<Problem> problem(int error) { return tl::unexpected(plain_problem(error)); }

template <class T, class E>
T unwrap(tl::expected<T, E>&& result) {
  return *std::move(result);
}
template <class E>
void unwrap(tl::expected<void, E>&& /*result*/) {}

}  // namespace pmfuse

// Yields the value of a Result or an Outcome, or returns its error from the calling function.
#define PMFUSE_TRY(expression)                                          \
  __extension__({                                                       \
    auto tried_ = (expression);                                         \
    if (!tried_) return tl::make_unexpected(std::move(tried_).error()); \
    ::pmfuse::unwrap(std::move(tried_));                                \
  })
