#include "direct/pulse.h"

#include <sys/mman.h>

namespace pmfuse {

void Pulse::Unmap::operator()(pthread_mutex_t* mutex) const { ::munmap(mutex, sizeof *mutex); }

Result<Pulse> Pulse::map(const Descriptor& file, int protection) {
  void* const page =
      ::mmap(nullptr, sizeof(pthread_mutex_t), protection, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) return refuse(errno);
  Pulse pulse;
  pulse.mutex_.reset(static_cast<pthread_mutex_t*>(page));
  return pulse;
}

Result<Pulse> Pulse::create() {
  Descriptor file(::memfd_create("pmfuse-pulse", MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), sizeof(pthread_mutex_t)) != 0) return refuse(errno);
  Pulse pulse = PMFUSE_TRY(map(file, PROT_READ | PROT_WRITE));
  pulse.file_ = std::move(file);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const int error = pthread_mutex_init(pulse.mutex_.get(), &attributes);
  pthread_mutexattr_destroy(&attributes);
  if (error != 0) return refuse(error);
  return pulse;
}

Result<Pulse> Pulse::watch(const Descriptor& file) { return map(file, PROT_READ); }

}  // namespace pmfuse
