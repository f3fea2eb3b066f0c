// Keeps, in a model's generation config, how its training asked it. Every
// export and checkpoint has that file, and Transformers passes over the key.
#ifndef WORKER_JOB_REMEMBERED_PROMPT_H_
#define WORKER_JOB_REMEMBERED_PROMPT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/inheritance.h"
#include "worker/data/prompt_file.h"
#include "worker/model/model_source.h"

namespace traind {

// Returns them as a source's `system`, `prompt`, `response` and
// `columns`. It is empty if the model remembers nothing.
absl::StatusOr<v1::SourceSpec> RememberedPrompt(const ModelSource& model);

// Makes the export remember how the loaded sources of `data.train` ask, in
// place of what the model remembered, and adds notices about what is lost. A
// job without conversations changes nothing.
absl::Status ExportPrompt(const v1::DataSpec& loaded, ModelSource& model);

// Works like InheritShape, and tells the user. A file that does not fit is left
// to detection. `flag` is the one that gives another template, if there is one.
void RecallShape(const v1::SourceSpec& remembered, const RecordProbe& file,
                 std::string_view flag, const Notify& notify,
                 v1::SourceSpec& keys);

// Works like ReadPromptFile, with the prompt template `given`. Without one, a
// file that has the columns of the model's training is read as that was. An
// empty one turns that off.
absl::StatusOr<std::vector<PromptRow>> ReadPromptsFor(
    const ModelSource& model, const Path& path,
    const std::optional<std::string>& given, std::string_view flag,
    const Notify& notify);

// Returns the line which says that a command uses a remembered system prompt.
std::string RememberedSystemNotice(std::string_view system);

}  // namespace traind

#endif  // WORKER_JOB_REMEMBERED_PROMPT_H_
