#include "common/spec/follow_ons.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace traind {
namespace {

// The first key of each pair gives the second its default or its bounds.
constexpr std::pair<std::string_view, std::string_view> kDependents[] = {
    {"model.lora.r", "model.lora.alpha"},
    {"model.from", "model.revision"},
    {"model.tokenizer", "model.tokenizer_revision"},
    {"data.weight_by", "replay.weight_by"},
    {"data.on_bad_record", "data.max_skipped_fraction"},
    {"replay.fraction", "replay.sources"},
    {"replay.max_fraction", "replay.min_fraction"},
    {"replay.min_fraction", "replay.max_fraction"},
    {"resources.ranks", "resources.ranks_per_node"},
    {"resources.ranks", "trainer.batch_size"},
    {"resources.ranks", "trainer.examples_per_step"},
    {"resources.ranks", "trainer.dp_shard_size"},
    {"trainer.learning_rate", "trainer.schedule.min_learning_rate"},
    {"trainer.learning_rate", "trainer.schedule.constant_learning_rate"},
    {"trainer.optimizer.type", "trainer.paging"},
    {"trainer.schedule.min_learning_rate",
     "trainer.schedule.constant_learning_rate"},
    {"trainer.schedule.warmup_fraction", "trainer.schedule.decay_fraction"},
    {"trainer.schedule.warmup_fraction", "trainer.schedule.cooldown_fraction"},
    {"trainer.schedule.warmup_fraction", "trainer.schedule.constant_fraction"},
    {"trainer.schedule.cooldown_fraction",
     "trainer.schedule.constant_fraction"},
};

std::string_view LastPartOf(std::string_view key) {
  return key.substr(key.rfind('.') + 1);
}

// Returns true if the message is about other keys, and not about a value.
bool IsAboutOtherKeys(std::string_view message) {
  return !absl::StrContains(message, '\'') && !message.starts_with("must be");
}

}  // namespace

bool IsUnderKey(std::string_view key, std::string_view section) {
  return key.starts_with(section) &&
         (key.size() == section.size() || key[section.size()] == '.' ||
          key[section.size()] == '[');
}

std::string_view ParentOfKey(std::string_view key) {
  const size_t end = key.find_last_of(".[");
  return end == std::string_view::npos ? "" : key.substr(0, end);
}

bool SpeaksOf(std::string_view key, std::string_view message,
              std::string_view other) {
  const std::string_view parent = ParentOfKey(other);
  const bool nearby = parent == key || parent == ParentOfKey(key);
  const auto words = absl::StrSplit(message, absl::ByAnyChar(" `,;:"));
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) {
    return (word == other && !parent.empty()) ||
           (nearby && word == LastPartOf(other));
  });
}

bool FollowsFrom(std::string_view cause, std::string_view key,
                 std::string_view message) {
  if (cause.empty()) return false;
  if (key == cause) return true;
  // These decide which keys their section takes, and their defaults.
  const std::string_view last = LastPartOf(cause);
  if (last == "type" && IsUnderKey(key, ParentOfKey(cause)) &&
      (IsAboutOtherKeys(message) || ParentOfKey(cause) == "trainer.objective"))
    return true;
  if (cause == "trainer.objective.type" && message.starts_with("needs a pref"))
    return true;
  if (last == "path" && key.ends_with(".name") &&
      ParentOfKey(key) == ParentOfKey(cause))
    return true;
  if (last == "weight" && message.starts_with("give a weight")) return true;
  if (IsAboutOtherKeys(message) && SpeaksOf(key, message, cause)) return true;
  return std::ranges::any_of(kDependents, [&](const auto& pair) {
    return cause == pair.first && ParentOfKey(key) != "replay.sources" &&
           (key == pair.second || ParentOfKey(key) == pair.second);
  });
}

}  // namespace traind
