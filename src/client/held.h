// An inode that cannot go away: either a reference of its own, which it gives back to the engine,
// or a loan of one that somebody else keeps for longer.
#pragma once

#include <utility>

#include "engine/engine.h"

namespace pmfuse::client {

class Held {
 public:
  // Takes over the reference that a "+1" call of the engine has just given.
  static Held adopt(Engine& engine, Ino ino) { return {engine, ino, true}; }
  static Held borrow(Engine& engine, Ino ino) { return {engine, ino, false}; }

  Held(Held&& other) noexcept
      : engine_(other.engine_), ino_(other.ino_), is_own_(std::exchange(other.is_own_, false)) {}
  Held& operator=(Held&& other) noexcept {
    std::swap(engine_, other.engine_);
    std::swap(ino_, other.ino_);
    std::swap(is_own_, other.is_own_);
    return *this;
  }
  ~Held() {
    if (is_own_) engine_->forget(ino_);
  }

  Engine& engine() const { return *engine_; }
  Ino ino() const { return ino_; }
  bool is_own() const { return is_own_; }
  // For when the engine is out of reach.
  void abandon() { is_own_ = false; }

 private:
  Held(Engine& engine, Ino ino, bool is_own) : engine_(&engine), ino_(ino), is_own_(is_own) {}

  Engine* engine_;
  Ino ino_;
  bool is_own_;
};

}  // namespace pmfuse::client
