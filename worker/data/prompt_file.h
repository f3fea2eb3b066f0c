#ifndef WORKER_DATA_PROMPT_FILE_H_
#define WORKER_DATA_PROMPT_FILE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/record.h"
#include "worker/hub/model_files.h"

namespace traind {

struct PromptRow {
  // Is "FILE:LINE", for messages.
  std::string place;
  // Holds a conversation that waits for an answer.
  Record record;
};

// Reads a file whose records have `prompt` or `messages`, in any format of data
// that has records. An answer at the end of the messages is left out. It fails
// at the first bad record, or if there is none. `keys` may name the prompt's
// column or template.
absl::StatusOr<std::vector<PromptRow>> ReadPromptFile(
    const Path& path, const Notify& notify, const v1::SourceSpec& keys = {});

// Reads the first `limit` questions of a source, in the same way. With
// `kExamples`, each conversation must end with its right answer. It records in
// `source` which revision, subset and split were read.
absl::StatusOr<std::vector<PromptRow>> ReadQuestions(v1::SourceSpec& source,
                                                     Purpose purpose,
                                                     int64_t limit,
                                                     const Notify& notify);

}  // namespace traind

#endif  // WORKER_DATA_PROMPT_FILE_H_
