// A mount with a coffer "d", and a client that works in it behind the kernel's back.
#pragma once

#include "coffers/fixture.h"
#include "direct/client/attachment.h"

namespace pmfuse {

inline void must_succeed(const Result<>& result) {
  if (!result) throw std::system_error(result.error(), std::generic_category());
}

class TestClient {
 public:
  explicit TestClient(const std::string& path) {
    auto attached = Attachment::attach(path, {.ownership = {.is_eager = true}});
    if (!attached) throw std::runtime_error(attached.error().message);
    attachment_ = *std::move(attached);
  }

  // Makes one call to the engine, as in client(&Engine::unlink, directory, "name"). If it is
  // refused, it asks for the inodes that the call names and tries once more.
  template <class Method, class... Arguments>
  auto operator()(Method method, Arguments... arguments) const {
    const Attachment::Call call(*attachment_);
    if (!call) throw std::runtime_error("the daemon has gone");
    const auto make_call = [&] { return (attachment_->engine().*method)(arguments...); };
    if constexpr (!std::is_void_v<decltype(make_call())>) {
      auto result = make_call();
      if (result || result.error() != kUseTheMount) return result;
      (claim(arguments), ...);
    }
    return make_call();
  }

  Attachment& attachment() const { return *attachment_; }
  Ino root() const { return attachment_->root(); }

  // The client goes on holding what these two make.
  Ino make(Ino directory, std::string_view name, std::uint32_t mode) const {
    return (*this)(&Engine::create, directory, name, mode, Creator{getuid(), getgid()}, 0U)
        .value()
        .ino;
  }
  Ino make_file(std::string_view name, std::string_view content, std::uint32_t mode = 0644) const {
    const Ino ino = make(root(), name, S_IFREG | mode);
    write(ino, content).value();
    return ino;
  }

  Result<std::size_t> write(Ino ino, std::string_view content) const {
    return (*this)(&Engine::write, ino, 0U, std::as_bytes(std::span(content)), false);
  }
  Result<Appended> append(Ino ino, std::string_view content) const {
    return (*this)(&Engine::append, ino, std::as_bytes(std::span(content)));
  }
  void move(Ino from, std::string_view from_name, Ino to, std::string_view to_name) const {
    must_succeed((*this)(&Engine::rename, from, from_name, to, to_name, 0U, Creator()));
  }
  void chmod(Ino ino, std::uint32_t mode) const {
    (*this)(&Engine::set_attributes, ino, AttributeChange{.mode = mode}).value();
  }
  // Whether it may read the file by itself, rather than through the mount.
  bool may_read(Ino ino) const {
    std::byte first{};
    const auto got = (*this)(&Engine::read, ino, 0U, std::span(&first, 1), true);
    if (!got && got.error() != kUseTheMount) throw std::runtime_error(std::strerror(got.error()));
    return got.has_value();
  }

 private:
  template <class Argument>
  void claim(const Argument& argument) const {
    if constexpr (std::is_same_v<Argument, Ino>) attachment_->claim(0, argument);
  }

  std::unique_ptr<Attachment> attachment_;
};

class DirectMount {
 public:
  explicit DirectMount(const std::string& options = "", const char* mode = "direct")
      : mount(options, 32 * kMebi, TestPool::kFile) {
    ask_daemon(mount.path(), {kCreateCofferCommand, "d", "", mode, "0"}).value();
  }
  std::string path() const { return mount / "d"; }
  std::string operator/(const std::string& name) const { return mount / ("d/" + name); }
  Finished shell(const std::string& script) const { return run_shell(script, path()); }

  MountedPool mount;
};

inline std::string content_of(const Descriptor& file) {
  std::string content(256, '\0');
  content.resize(must(pread(file.get(), content.data(), content.size(), 0)));
  return content;
}

}  // namespace pmfuse
