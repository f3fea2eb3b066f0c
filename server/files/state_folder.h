#ifndef SERVER_FILES_STATE_FOLDER_H_
#define SERVER_FILES_STATE_FOLDER_H_

#include <optional>
#include <string>
#include <vector>
#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Gives the layout of the coordinator's state folder, and says where its users'
// jobs may read and write.
struct StateFolder {
  Path store() const { return root / "jobs.sqlite"; }
  Path token() const { return root / "token"; }
  Path client_file() const { return root / "client.yaml"; }
  Path port() const { return root / "port"; }
  Path lock() const { return root / "lock"; }
  // This file holds a random word that tells this coordinator's objects in a
  // cluster from those of other coordinators.
  Path identity() const { return root / "identity"; }
  // This folder says which jobs MLflow has in full.
  Path mlflow() const { return root / "mlflow"; }
  // This folder holds everything that the ranks must be able to see.
  Path shared() const { return shared_root.empty() ? root : shared_root; }
  // The coordinator empties this folder each time it starts.
  Path scratch() const {
    // The name differs on a shared volume, whose users may have a `scratch`
    // folder of their own.
    return shared_root.empty() ? root / "scratch"
                               : shared_root / ".traind-scratch";
  }
  Path OutputsOf(const std::string& user) const {
    return shared() / "jobs" / user;
  }
  Path BlobsOf(const std::string& user) const {
    return shared() / "uploads" / user / "blobs";
  }
  Path TreesOf(const std::string& user) const {
    return shared() / "uploads" / user / "trees";
  }

  // WriteRules and ReadRules return nothing if jobs may use any path.
  std::optional<v1::PathRules> WriteRules(const std::string& user) const {
    if (!restricted) return std::nullopt;
    v1::PathRules rules;
    for (const Path& folder : data_roots) rules.add_allowed(folder.string());
    rules.add_allowed(OutputsOf(user).string());
    rules.add_denied(root.string());
    if (!shared_root.empty()) rules.add_denied(shared_root.string());
    for (const Path& secret : secrets) rules.add_denied(secret.string());
    for (const std::string& url : url_roots) rules.add_allowed_urls(url);
    return rules;
  }
  std::optional<v1::PathRules> ReadRules(const std::string& user) const {
    std::optional<v1::PathRules> rules = WriteRules(user);
    if (rules) rules->add_allowed(TreesOf(user).string());
    return rules;
  }

  // All of the following paths have their links resolved.
  Path root;
  std::vector<Path> data_roots;
  // Lists the files outside the state folder that no job may read.
  std::vector<Path> secrets;
  Path shared_root;
  bool restricted = true;
  // Lists the URLs at or below which jobs may read and upload.
  std::vector<std::string> url_roots;
};

}  // namespace traind

#endif  // SERVER_FILES_STATE_FOLDER_H_
