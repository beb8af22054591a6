// A distribution of latencies in constant space. Each power of two has 64 buckets, so a quantile
// is within 1.6% of the truth. The maximum is exact.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <vector>

namespace pmfuse::bench {

class Histogram {
 public:
  void add(std::chrono::nanoseconds latency) {
    const auto ns = static_cast<std::uint64_t>(latency.count());
    ++buckets_[bucket_of(ns)];
    ++count_;
    max_ns_ = std::max(max_ns_, ns);
  }

  void merge(const Histogram& other) {
    for (std::size_t i = 0; i < kBucketCount; ++i) buckets_[i] += other.buckets_[i];
    count_ += other.count_;
    max_ns_ = std::max(max_ns_, other.max_ns_);
  }

  std::uint64_t count() const { return count_; }

  // The latency that this share of the calls did not exceed.
  std::uint64_t quantile_ns(double share) const {
    const auto rank = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(count_)));
    std::uint64_t seen = 0;
    for (std::size_t i = 0; i < kBucketCount; ++i) {
      seen += buckets_[i];
      if (seen != 0 && seen >= rank) return std::min(largest_in(i), max_ns_);
    }
    return max_ns_;
  }

 private:
  static constexpr unsigned kFineBits = 6;
  static constexpr std::size_t kBucketCount = (64 - kFineBits + 1) << kFineBits;

  // Like a floating-point number: an exponent, then the leading bits.
  static std::size_t bucket_of(std::uint64_t ns) {
    const auto shift = static_cast<std::size_t>(std::bit_width(ns >> (kFineBits + 1)));
    return (shift << kFineBits) + (ns >> shift);
  }
  static std::uint64_t largest_in(std::size_t bucket) {
    const std::size_t shift = std::max<std::size_t>(bucket >> kFineBits, 1) - 1;
    return ((bucket - (shift << kFineBits) + 1) << shift) - 1;
  }

  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(kBucketCount);
  std::uint64_t count_ = 0;
  std::uint64_t max_ns_ = 0;
};

}  // namespace pmfuse::bench
