#ifndef WORKER_HUB_HUB_TREE_H_
#define WORKER_HUB_HUB_TREE_H_

#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "common/fs/file.h"
#include "worker/hub/json_file.h"

namespace traind {

// Lists the files of one commit, in the form in which huggingface_hub caches
// that list. The names are as the server sent them, and so are not yet safe.
class HubTree {
 public:
  // Returns nothing if the file is missing, damaged or of a later format.
  static std::optional<HubTree> Read(const Path& path);
  std::string Serialize() const;

  // Adds the files of one reply of the hub's tree API.
  absl::Status AddPage(std::string_view text);

  Names names() const;
  // Returns true if every page gave the size and the hash of each file.
  bool has_details() const { return has_details_; }

 private:
  Json files_ = Json::object();
  bool has_details_ = true;
};

}  // namespace traind

#endif  // WORKER_HUB_HUB_TREE_H_
