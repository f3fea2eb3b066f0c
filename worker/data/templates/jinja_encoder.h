#ifndef WORKER_DATA_TEMPLATES_JINJA_ENCODER_H_
#define WORKER_DATA_TEMPLATES_JINJA_ENCODER_H_

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/data/templates/chat_encoder.h"
#include "worker/data/templates/chat_renderer.h"
#include "worker/data/templates/turn_layout.h"

namespace traind {

// Encodes conversations by running a Jinja template and tokenizing its whole
// output, as Transformers does.
class JinjaEncoder : public ChatEncoder {
 public:
  // A conversation with tools gets the template `tool_use`, unless that is
  // empty.
  static absl::StatusOr<std::unique_ptr<JinjaEncoder>> Create(
      std::string_view source, std::string_view tool_use,
      const TemplateSettings& settings, const Tokenizer& tokenizer);

  absl::StatusOr<EncodedChat> Encode(const Record& chat,
                                     const Tokenizer& tokenizer,
                                     WordCache& cache) const override;
  absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const Record& chat, const Tokenizer& tokenizer) const override {
    return EncodeContinued(chat, "", tokenizer);
  }
  absl::StatusOr<std::vector<int32_t>> EncodeContinued(
      const Record& chat, std::string_view answer,
      const Tokenizer& tokenizer) const override;
  absl::StatusOr<std::string> Render(const Record& chat,
                                     const Tokenizer& tokenizer) const override;

  // Returns true if either template reads a variable or a function.
  bool Reads(std::string_view name) const;
  const TurnLayout& layout() const { return variants_.front().layout; }

 private:
  struct Variant {
    ChatRenderer renderer;
    TurnLayout layout;
  };

  const Variant& VariantFor(const Record& chat) const {
    return chat.tools.empty() ? variants_.front() : variants_.back();
  }
  absl::StatusOr<jinja::Rendering> Run(const Record& chat,
                                       bool add_generation_prompt) const;
  bool ReadsAll(std::string_view variables) const;

  std::vector<Variant> variants_;
};

}  // namespace traind

#endif  // WORKER_DATA_TEMPLATES_JINJA_ENCODER_H_
