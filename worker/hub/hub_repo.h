#ifndef WORKER_HUB_HUB_REPO_H_
#define WORKER_HUB_HUB_REPO_H_

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/fs/data_names.h"
#include "common/fs/file.h"
#include "worker/hub/http.h"
#include "worker/hub/model_files.h"

namespace traind {

// Gives the files of one commit of a repository on the Hugging Face hub. It
// shares the cache of huggingface_hub, and follows that library's variables.
class HubRepo {
 public:
  enum class Kind { kModel, kDataset };

  // Fixes the commit that all files come from. It is the hub's, or the cache's
  // if the hub does not tell. An empty `revision` means `main`.
  static absl::StatusOr<HubRepo> Open(Kind kind, const std::string& id,
                                      const std::string& revision,
                                      const Notify& notify);

  const std::string& commit() const { return commit_; }
  // Is the reason why only the cache is used, if that is so.
  const absl::Status& reachable() const { return reachable_; }

  // Returns the file's path in the cache, and downloads it if necessary. A file
  // is taken as absent, with a notice, if the hub is out of reach altogether.
  absl::StatusOr<std::optional<Path>> Find(const std::string& name);
  // Works like Find for a file that is known to exist.
  absl::StatusOr<Path> Fetch(const std::string& name);

  // Returns the names of all files, each of which stays inside the cache. The
  // hub is asked only once for each commit.
  absl::StatusOr<Names> List();

 private:
  using Method = absl::StatusOr<HttpReply> (*)(const HttpRequest&);

  HubRepo(Kind kind, std::string id, Notify notify);

  Path snapshot() const { return folder_ / "snapshots" / commit_; }
  std::string FileUrl(const std::string& revision,
                      const std::string& name) const;
  std::string ApiUrl() const;
  absl::StatusOr<HttpReply> Ask(Method method, const std::string& url);
  absl::Status Refusal(const HttpReply& reply,
                       const std::string& revision) const;

  absl::Status PinCommit(const std::string& revision);
  absl::StatusOr<std::string> AskForCommit(const std::string& revision);
  absl::Status WriteRecord(const Path& path, const std::string& text) const;
  absl::StatusOr<File> Lock(const std::string& name) const;

  absl::StatusOr<Names> CachedOrNewTree();
  absl::StatusOr<std::optional<Path>> Store(const std::string& name,
                                            const HttpReply& head);
  absl::StatusOr<Path> FetchBlob(const std::string& name,
                                 const HttpReply& head) const;

  Kind kind_;
  std::string id_;
  Notify notify_;
  std::string endpoint_;
  Path folder_;
  Path locks_;
  std::string token_;
  std::string commit_;
  absl::Status reachable_;
  bool answered_ = false;
};

}  // namespace traind

#endif  // WORKER_HUB_HUB_REPO_H_
