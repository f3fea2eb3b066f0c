// Builds the templates that a source names, or describes under `roles`.
#ifndef WORKER_DATA_TEMPLATES_BUILT_IN_H_
#define WORKER_DATA_TEMPLATES_BUILT_IN_H_

#include <optional>
#include <string>

#include "worker/data/templates/chat_template.h"
#include "worker/data/templates/form.h"

namespace traind {

// Fails if the tokenizer lacks the template's special tokens.
absl::StatusOr<ChatTemplate> BuildTemplate(const Style& style,
                                           const ModelTokenizer& model);

// Returns the style of the model's template, if traind exported that template
// and nobody has edited it.
std::optional<Style> StyleOfExport(const ModelTokenizer& model);

Style StyleOfRoles(const v1::Roles& roles);

// Returns the style that a built-in name stands for, unless the model's own
// template is another variant of it.
Style UsualStyle(const std::string& name, const Tokenizer& tokenizer);

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_BUILT_IN_H_
