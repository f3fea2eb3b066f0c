#ifndef COMMON_SPEC_DATASET_URL_H_
#define COMMON_SPEC_DATASET_URL_H_

#include <string>
#include <string_view>

#include "common/base/status.h"

namespace traind {

inline constexpr std::string_view kHubScheme = "hf";

// Is hf://datasets/OWNER/NAME[@REVISION][/PATH], as huggingface_hub spells it.
struct DatasetUrl {
  // Any other text is INVALID_ARGUMENT. A slash in a revision is written %2F,
  // which refs/pr/N and refs/convert/NAME can do without.
  static absl::StatusOr<DatasetUrl> Parse(std::string_view text);

  // Returns the URL of the same files at `commit`.
  std::string At(std::string_view commit) const;

  // Is OWNER/NAME.
  std::string id;
  // Is empty for the default branch.
  std::string revision;
  // Is a file, a folder or a glob in the repository. It is empty for all of it.
  std::string path;
};

}  // namespace traind

#endif  // COMMON_SPEC_DATASET_URL_H_
