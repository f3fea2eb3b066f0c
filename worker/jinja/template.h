// Runs Jinja templates as Transformers does for chats: in Jinja's immutable
// sandbox, with `trim_blocks`, `lstrip_blocks`, `break`, `continue` and
// {% generation %}. docs/templates.md lists what the language has here.
#ifndef WORKER_JINJA_TEMPLATE_H_
#define WORKER_JINJA_TEMPLATE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "worker/jinja/inputs.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

struct Tree;

inline constexpr size_t kMaxTemplateBytes = 256 << 10;

struct Rendering {
  std::string text;
  // Says which parts of the text came from the input or are generated.
  std::vector<Mark> marks;
  // Is true if a list or a dict was printed, which gives Python's syntax.
  bool has_container = false;
};

struct RenderOptions {
  size_t base_steps = 5'000'000;
  // The limits on time, memory and output grow with the size of the variables.
  size_t input_bytes = 0;
  // Is the date that `strftime_now` gives, at midnight.
  absl::CivilDay today;
  // Makes an undefined value an error, except before `default` and `is
  // defined`, and prints none as nothing.
  bool strict = false;
};

// A parsed template. It is cheap to copy, and thread-safe. A template has no
// access to files, the network or the clock. Error messages are printable, and
// give the template's line.
class Template {
 public:
  static absl::StatusOr<Template> Parse(std::string_view source);

  // `make_variables` must return a dict with strings as its keys, and may throw
  // an Error. A template that goes past a limit gives RESOURCE_EXHAUSTED.
  absl::StatusOr<Rendering> Render(
      absl::FunctionRef<Value(Context&)> make_variables,
      const RenderOptions& options = {}) const;

  // Returns true if the template reads a variable or a function of this name.
  bool Reads(std::string_view name) const;
  // Works like the function of this name in inputs.h.
  Inputs FindInputs(std::string_view mapping) const;
  // Returns true if the template has {% generation %}.
  bool MarksGeneration() const;

 private:
  explicit Template(std::shared_ptr<const Tree> tree)
      : tree_(std::move(tree)) {}

  std::shared_ptr<const Tree> tree_;
};

}  // namespace traind::jinja

#endif  // WORKER_JINJA_TEMPLATE_H_
