// libpmem2 is loaded only by a process that attaches. With all that it brings, it would take longer
// to load than most programs take to run.
#pragma once

namespace pmfuse::preload {

// Inside the library, with no lock held: a thread that has the loader's lock may be waiting for
// one.
void load_pmem2();
bool has_pmem2();

}  // namespace pmfuse::preload
