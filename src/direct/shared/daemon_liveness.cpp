#include "direct/shared/daemon_liveness.h"

#include <sys/mman.h>

namespace pmfuse {

void DaemonLiveness::Unmap::operator()(Page* page) const { ::munmap(page, sizeof *page); }

Result<DaemonLiveness> DaemonLiveness::map(const Descriptor& file, int protection) {
  void* const page = ::mmap(nullptr, sizeof(Page), protection, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) return refuse(errno);
  DaemonLiveness liveness;
  liveness.page_.reset(static_cast<Page*>(page));
  return liveness;
}

Result<DaemonLiveness> DaemonLiveness::create() {
  Descriptor file(::memfd_create("pmfuse-liveness", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), sizeof(Page)) != 0) return refuse(errno);
  return inherit(std::move(file));
}

Result<DaemonLiveness> DaemonLiveness::inherit(Descriptor file) {
  DaemonLiveness liveness = PMFUSE_TRY(map(file, PROT_READ | PROT_WRITE));
  liveness.file_ = std::move(file);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const int error = pthread_mutex_init(&liveness.page_->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  if (error != 0) return refuse(error);
  return liveness;
}

Result<DaemonLiveness> DaemonLiveness::watch(const Descriptor& file) {
  return map(file, PROT_READ);
}

}  // namespace pmfuse
