// Lists the ways in which data sets and other trainers spell a record's keys.
#ifndef WORKER_DATA_FORMATS_KEYS_H_
#define WORKER_DATA_FORMATS_KEYS_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"

namespace traind {

// Says what a key of a record or of a turn is read for.
enum class Use {
  kText,
  kMessages,
  kPrompt,
  kResponse,
  kInput,
  kContext,
  kHistory,
  kSystem,
  kTools,
  kReasoning,
  // A list of a question's options, and a column with one of them.
  kOptions,
  kOption,
  // The answer to `messages` that end with a question.
  kReply,
  // The two answers of a preference pair, and the verdict on a single answer.
  kChosen,
  kRejected,
  kVerdict,
  kTemplateKwargs,
  kDocuments,

  kInputIds,
  kLabels,
  kAttentionMask,
  kLossMask,
  kPositionIds,
  kSeqLengths,

  kRole,
  kContent,
  kToolCalls,
  kCallId,

  // Flags that say whether to train: by being true or 1, or by being false or
  // 0.
  kTrain,
  kExclude,
  // These do the same, but a number under them may be a class or an index.
  kApproved,
  kDisapproved,

  // A short word under such a key is bookkeeping, and a sentence may not be.
  kTag,
  // This is bookkeeping, unless the prompt speaks of it.
  kAside,
};

// These name the columns that a source's `prompt` and `response` make.
inline constexpr std::string_view kMadePrompt = "{{ prompt }}";
inline constexpr std::string_view kMadeResponse = "{{ response }}";

inline bool IsMade(std::string_view key) {
  return key == kMadePrompt || key == kMadeResponse;
}

// Lists the keys that those two templates read.
struct TemplatedKeys {
  bool Names(std::string_view written) const;
  bool Has(std::string_view written) const { return all || Names(written); }

  std::vector<std::string> named;
  bool all = false;
};

struct Spelling {
  Use use;
  std::string key;
  // Is true if the shape cannot do without the key, or the spec names it. Such
  // a key has no second use, and cannot be ignored.
  bool named = false;
};

// Holds the keys that are read. Earlier spellings of a use are preferred.
struct Vocabulary {
  // Returns true if a key that a file has is that spelling.
  bool Matches(std::string_view written, const Spelling& spelling) const;
  bool Ignores(std::string_view written) const;

  std::vector<Spelling> spellings;
  std::vector<std::string> ignored;
  // These count as read, and are neither flags nor parts of the conversation.
  TemplatedKeys templated;
  bool first_reader = false;
};

// With `first_reader`, these three know only the keys of `reader_version` 1.
Vocabulary RecordVocabulary(const v1::Columns& columns, bool first_reader);
Vocabulary TurnVocabulary(const v1::Columns& columns, bool first_reader);
// Works like ChooseColumns. `given` may name a made column, whose other side is
// then found among the keys.
absl::StatusOr<v1::Columns> DetectColumns(const v1::Columns& given,
                                          std::vector<std::string> keys,
                                          bool first_reader, Purpose purpose,
                                          const TemplatedKeys& templated = {});

// Returns true if the columns say where all that the purpose needs is.
bool NamesShape(const v1::Columns& columns,
                Purpose purpose = Purpose::kExamples);

// Returns true for keys such as `id` and `url`, which change no meaning.
bool IsBookkeeping(std::string_view key);

// Returns the key in lower case, without spaces, hyphens or underscores.
std::string Squeeze(std::string_view key);

// Returns a key or a role in quotes, shortened for a message.
std::string Quoted(std::string_view key);

// Returns "the keys are [a, b]".
std::string DescribeKeys(std::vector<std::string> keys);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_KEYS_H_
