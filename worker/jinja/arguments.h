#ifndef WORKER_JINJA_ARGUMENTS_H_
#define WORKER_JINJA_ARGUMENTS_H_

#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

// Holds the arguments of a call. The callee takes those that it knows, and the
// caller then checks that none is left, so that none is ignored.
class Arguments {
 public:
  static constexpr size_t kMost = 1000;

  void Add(const Value& value) {
    CheckRoom();
    positional_.push_back(value);
  }
  void Add(std::string_view name, const Value& value) {
    CheckRoom();
    named_.push_back({name, value});
  }

  // Takes the argument that has this position or this name.
  std::optional<Value> TakeIfGiven(size_t position, std::string_view name) {
    if (position < positional_.size()) {
      taken_ = std::max(taken_, position + 1);
      return positional_[position];
    }
    const auto found = std::ranges::find(named_, name, &Named::name);
    if (found == named_.end()) return std::nullopt;
    const Value value = found->value;
    named_.erase(found);
    return value;
  }
  Value Take(size_t position, std::string_view name, const Value& fallback) {
    return TakeIfGiven(position, name).value_or(fallback);
  }
  Value Take(size_t position, std::string_view name) {
    const std::optional<Value> value = TakeIfGiven(position, name);
    if (!value) Fail("the argument '", name, "' is missing");
    return *value;
  }
  // Takes an argument that is false by default.
  bool TakeFlag(size_t position, std::string_view name) {
    return IsTrue(Take(position, name, Value::None()));
  }
  // Takes all positional arguments from `position` on.
  std::span<const Value> TakeFrom(size_t position) {
    taken_ = positional_.size();
    return std::span(positional_).subspan(std::min(position, taken_));
  }
  // Takes the remaining named arguments, as a dict.
  Value TakeNamed(Context& context) {
    const Value dict = NewDict(context);
    for (const auto& [name, value] : named_)
      Set(context, dict, Value::String(name), value);
    named_.clear();
    return dict;
  }
  // Takes the arguments from `position` on, to pass them to another callee.
  Arguments TakeRest(size_t position) {
    Arguments rest;
    for (const Value& value : TakeFrom(position)) rest.Add(value);
    rest.named_.swap(named_);
    return rest;
  }

  void CheckAllTaken() const {
    if (taken_ < positional_.size()) Fail("a call has too many arguments");
    if (!named_.empty())
      Fail("the argument '", named_[0].name.substr(0, 60), "' is unknown");
  }

  size_t size() const { return positional_.size() + named_.size(); }

 private:
  struct Named {
    std::string_view name;
    Value value;
  };

  // Arguments live outside the Context, so they need a limit of their own.
  void CheckRoom() const {
    if (size() >= kMost) Fail("a call has too many arguments");
  }

  absl::InlinedVector<Value, 3> positional_;
  absl::InlinedVector<Named, 1> named_;
  size_t taken_ = 0;
};

}  // namespace traind::jinja

#endif  // WORKER_JINJA_ARGUMENTS_H_
