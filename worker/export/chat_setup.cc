#include "worker/export/chat_setup.h"

#include <algorithm>

#include "common/job/output_folder.h"
#include "worker/data/templates/chat_template.h"
#include "worker/hub/json_file.h"

namespace traind {

ChatSetup FindChatSetup(const ModelSource& model) {
  ChatSetup setup;
  const auto add = [&](int64_t id) {
    if (id >= 0 && id < model.architecture.vocab_size &&
        std::ranges::count(setup.stop_tokens, id) == 0)
      setup.stop_tokens.push_back(id);
  };
  if (!model.tokenizer.chat_template.empty()) {
    if (const auto chosen = ChooseTemplate({}, model.tokenizer); chosen.ok()) {
      std::ranges::for_each(chosen->stop_tokens, add);
      using enum Turn::Role;
      const Turn question{kUser, "Why"};
      const Turn answer{.role = kAssistant, .content = "So", .trained = true};
      setup.sample =
          chosen->encoder
              ->Render({.turns = {question, answer, question, answer}},
                       model.tokenizer.tokenizer)
              .value_or("");
    }
  }
  add(model.tokenizer.end_token);
  for (const char* name : {kGenerationConfigFile, kConfigFile}) {
    if (!model.export_files.contains(name)) continue;
    const Json config = Json::parse(model.export_files.at(name), nullptr,
                                    /*allow_exceptions=*/false);
    for (const Json& id : Member(config, "eos_token_id")) {
      if (id.is_number_integer()) add(id);
    }
  }
  return setup;
}

}  // namespace traind
