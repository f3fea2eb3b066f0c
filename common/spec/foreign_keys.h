// Says what the keys and values of Axolotl, LLaMA-Factory, TRL, Transformers
// and PEFT are in traind. Both `import` and the hints of errors go by it.
#ifndef COMMON_SPEC_FOREIGN_KEYS_H_
#define COMMON_SPEC_FOREIGN_KEYS_H_

#include <span>
#include <string_view>

namespace traind {

struct ForeignKey {
  enum Kind {
    // `text` is our key, which takes the same value.
    kSame,
    // `text` starts with our key, whose value may differ in form.
    kRenamed,
    // The key changes no trained weight, and `text` says why it is not needed.
    kNoEffect,
    // `text` may say what comes nearest.
    kUnsupported,
  };

  // Spaces separate the names. A final * stands for any ending.
  std::string_view names;
  Kind kind;
  std::string_view text;
  // With these values, an unsupported key asks for what traind does anyway.
  std::string_view neutral = "false 0";
};

std::span<const ForeignKey> ForeignKeys();

// Returns null for a name that none of those trainers is known to have.
const ForeignKey* FindForeignKey(std::string_view name);

// Returns our value of `key` for another trainer's, such as adamw for
// adamw_torch, or nothing. Each list's index in `key` does not matter.
std::string_view OwnValueFor(std::string_view key, std::string_view value);

// Returns true if another trainer takes this value where we have `key`, and
// traind has nothing like it.
bool IsUnsupportedValue(std::string_view key, std::string_view value);

// Returns true if `word` is one of the `words`, which have the form of
// ForeignKey::names.
bool IsAmong(std::string_view word, std::string_view words);

}  // namespace traind

#endif  // COMMON_SPEC_FOREIGN_KEYS_H_
