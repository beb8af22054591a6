// Random calls on the same few names and files, for threads or processes to race with.
#pragma once

#include "engine/fixture.h"

namespace pmfuse {

// Any refusal that losing a race explains is fine.
template <class T>
void expect_no_fault(const Result<T>& result) {
  EXPECT_THAT(error_of(result), testing::AnyOf(0, ENOENT, EEXIST, ENOTEMPTY, EISDIR, ENOTDIR,
                                               EINVAL, EPERM, ENODATA, ESTALE));
}

// Only the engine of a mount can look inodes up `by_number`.
void churn(Engine& engine, Ino root, unsigned seed, int steps, bool by_number = true);

}  // namespace pmfuse
