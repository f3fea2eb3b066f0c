#include "common/spec/prompt_keys.h"

#include <set>
#include <string>
#include <utility>

#include "common/spec/choices.h"

namespace traind {

bool Converses(const v1::SourceSpec& loaded) {
  // Texts may have `train_on: all`, and always have a `sample`.
  if (TrainOnOf(loaded) != TrainOn::kAll) return !loaded.train_on().empty();
  return loaded.sample().empty() || !loaded.prompt().empty() ||
         !loaded.columns().prompt().empty() ||
         !loaded.columns().messages().empty();
}

v1::SourceSpec SharedPromptKeys(const v1::DataSpec& loaded) {
  v1::SourceSpec shared;
  std::set<std::string> systems;
  std::set<std::pair<std::string, std::string>> templates;
  for (const v1::SourceSpec& source : loaded.train()) {
    if (!Converses(source)) continue;
    systems.insert(source.system());
    if (source.prompt().empty() && source.response().empty()) continue;
    if (templates.empty()) {
      shared.set_prompt(source.prompt());
      shared.set_response(source.response());
      if (source.has_columns()) *shared.mutable_columns() = source.columns();
    }
    templates.emplace(source.prompt(), source.response());
  }
  if (templates.size() > 1) shared.Clear();
  if (systems.size() == 1 && !systems.begin()->empty())
    shared.set_system(*systems.begin());
  return shared;
}

}  // namespace traind
