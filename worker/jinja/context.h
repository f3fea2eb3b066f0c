// Bounds the time, the depth and the memory of one rendering.
#ifndef WORKER_JINJA_CONTEXT_H_
#define WORKER_JINJA_CONTEXT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/time/civil_time.h"

namespace traind::jinja {

// Ends a parse or a rendering. Nearly every operation of the language can fail,
// so this folder throws, and Template turns the error into a status.
struct Error : std::runtime_error {
  explicit Error(const std::string& message, bool is_limit = false)
      : std::runtime_error(message), is_limit(is_limit) {}

  // Is true if the template went past a limit of the Context.
  bool is_limit;
};

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

// Owns every value of a rendering, and frees them all at once. Time is counted
// in steps, so a template passes or fails alike on every machine.
class Context {
 public:
  static constexpr int64_t kBaseBytes = 32 << 20;
  static constexpr int kMaxDepth = 1000;

  // Counts one level of recursion for as long as it lives.
  class Nesting {
   public:
    explicit Nesting(Context& context) : context_(context) {
      context.Spend(1);
      if (++context.depth_ > kMaxDepth) Exceed("nests too deeply");
    }
    Nesting(const Nesting&) = delete;
    ~Nesting() { --context_.depth_; }

   private:
    Context& context_;
  };

  // The limits grow with `input_bytes`, so that a long conversation fits.
  Context(size_t base_steps, size_t input_bytes, absl::CivilDay today,
          bool strict = false)
      : steps_left_(base_steps + kAllowancePerByte * input_bytes),
        bytes_left_(std::min<int64_t>(
            kBaseBytes + kAllowancePerByte * input_bytes, kMostBytes)),
        today_(today),
        strict_(strict) {}

  void Spend(size_t steps) {
    if (steps > steps_left_) Exceed("takes too many steps");
    steps_left_ -= steps;
  }
  // Pays for work on `bytes` that runs at about the speed of memory.
  void SpendOnBytes(size_t bytes) { Spend(1 + bytes / 16); }

  // Returns uninitialised room for `count` objects.
  template <typename T>
  T* Allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    if (count > bytes_left_ / sizeof(T)) Exceed("needs too much memory");
    bytes_left_ -= count * sizeof(T);
    return static_cast<T*>(arena_.allocate(count * sizeof(T), alignof(T)));
  }
  template <typename T>
  T* New(const T& value) {
    return std::construct_at(Allocate<T>(1), value);
  }

  absl::CivilDay today() const { return today_; }
  // Has the same meaning as in RenderOptions.
  bool strict() const { return strict_; }

  void NoteContainerPrinted() { printed_container_ = true; }
  bool printed_container() const { return printed_container_; }

 private:
  static constexpr int64_t kAllowancePerByte = 32;
  // This keeps every size within 32 bits.
  static constexpr int64_t kMostBytes = 1 << 30;

  [[noreturn]] static void Exceed(const char* what) {
    throw Error(absl::StrCat("the template ", what), /*is_limit=*/true);
  }

  size_t steps_left_;
  size_t bytes_left_;
  int depth_ = 0;
  absl::CivilDay today_;
  bool strict_;
  bool printed_container_ = false;
  std::pmr::monotonic_buffer_resource arena_{16 << 10};
};

// A growing array in a Context. Growing never frees, so earlier views of it
// stay valid.
template <typename T>
struct Array {
  void Reserve(Context& context, size_t more) {
    if (more <= capacity - size) return;
    const size_t wanted = std::max(size + more, 2 * size);
    T* larger = context.Allocate<T>(wanted);
    std::uninitialized_copy_n(data, size, larger);
    data = larger;
    capacity = wanted;
  }
  void Add(Context& context, const T& value) {
    Reserve(context, 1);
    std::construct_at(data + size++, value);
  }
  void AddAll(Context& context, std::span<const T> values) {
    context.SpendOnBytes(values.size_bytes());
    Reserve(context, values.size());
    std::uninitialized_copy(values.begin(), values.end(), data + size);
    size += values.size();
  }
  std::span<T> view() const { return {data, size}; }

  T* data = nullptr;
  size_t size = 0;
  size_t capacity = 0;
};

}  // namespace traind::jinja

#endif  // WORKER_JINJA_CONTEXT_H_
