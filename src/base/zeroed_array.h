// An array that starts as zeros. It comes from calloc, so a large one takes memory only where it is
// used, and can be made as long as it may ever need to be.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

namespace pmfuse {

template <class T>
class ZeroedArray {
 public:
  explicit ZeroedArray(std::size_t size)
      : items_(static_cast<T*>(std::calloc(size, sizeof(T))), &std::free), size_(size) {
    if (!items_) throw std::bad_alloc();
  }

  std::size_t size() const { return size_; }
  T* data() const { return items_.get(); }
  T& operator[](std::size_t index) const { return items_.get()[index]; }

 private:
  std::unique_ptr<T, decltype(&std::free)> items_;
  std::size_t size_;
};

}  // namespace pmfuse
