#include "worker/jinja/template.h"

#include "common/base/text.h"
#include "worker/jinja/interpreter.h"
#include "worker/jinja/lexer.h"

namespace traind::jinja {
namespace {

constexpr size_t kBaseOutputBytes = 64 << 10;
constexpr size_t kOutputPerByte = 8;

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxTemplateBytes)
    return Failure("the template is over ", kMaxTemplateBytes >> 10, " KiB");
  if (!IsUtf8(source)) return Failure("the template is not valid UTF-8");
  auto tree = std::make_shared<Tree>();
  tree->source = NormalizeLineEnds(source);
  try {
    jinja::Parse(*tree);
  } catch (const Error& error) {
    return Failure(Printable(error.what()));
  }
  return Template(std::move(tree));
}

absl::StatusOr<Rendering> Template::Render(
    absl::FunctionRef<Value(Context&)> make_variables,
    const RenderOptions& options) const {
  Context context(options.base_steps, options.input_bytes, options.today,
                  options.strict);
  try {
    const Value output = Interpret(context, *tree_, make_variables(context));
    if (output.text().size() >
        kBaseOutputBytes + kOutputPerByte * options.input_bytes)
      return absl::ResourceExhaustedError("the template writes too much text");
    Rendering rendering{std::string(output.text())};
    rendering.has_container = context.printed_container();
    if (const Buffer* buffer = output.buffer()) {
      const std::span<const Mark> marks = buffer->marks.view();
      rendering.marks.assign(marks.begin(), marks.end());
    }
    return rendering;
  } catch (const Error& error) {
    const std::string message = Printable(error.what());
    return error.is_limit ? absl::ResourceExhaustedError(message)
                          : Failure(message);
  }
}

bool Template::Reads(std::string_view name) const {
  return std::ranges::any_of(tree_->nodes, [&](const Node& node) {
    return node.kind == Node::Kind::kName && node.name == name;
  });
}

Inputs Template::FindInputs(std::string_view mapping) const {
  return jinja::FindInputs(*tree_, mapping);
}

bool Template::MarksGeneration() const {
  return std::ranges::count(tree_->nodes, Node::Kind::kGeneration,
                            &Node::kind) > 0;
}

}  // namespace traind::jinja
