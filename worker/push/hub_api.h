#ifndef WORKER_PUSH_HUB_API_H_
#define WORKER_PUSH_HUB_API_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/http/client.h"
#include "common/http/json.h"
#include "worker/hub/http.h"
#include "worker/hub/hub_settings.h"
#include "worker/hub/model_files.h"

namespace traind {

// Describes the main branch of a repository.
struct RepoState {
  std::string commit;
  std::optional<bool> is_private;
  std::set<std::string> names;
};

// Sends the requests that write to one model repository. In each, `task` says
// for people what the request is for, as in "cannot TASK". No message has the
// token or a signed address. This class is thread-safe if `notify` is.
class HubApi {
 public:
  // Spreads a request's tries over about five minutes.
  static constexpr int kTries = 80;

  HubApi(HubSettings settings, std::string id, Notify notify)
      : endpoint_(std::move(settings.endpoint)),
        id_(std::move(id)),
        request_{.token = std::move(settings.token),
                 .notify = std::move(notify)} {}

  const std::string& id() const { return id_; }
  std::string url() const { return endpoint_ + "/" + id_; }
  std::string api_url() const { return endpoint_ + "/api/models/" + id_; }
  const Notify& notify() const { return request_.notify; }

  // Returns true if it has created the repository, and false if that existed.
  absl::StatusOr<bool> Create(bool is_public) const;
  // The state lacks what the hub does not tell, as a mirror may not.
  absl::StatusOr<RepoState> Describe() const;
  // Returns a small file of the main branch, or "" if the hub does not give it.
  absl::StatusOr<std::string> ReadText(const std::string& name) const;

  // Returns a POST request, which refers to `body`. It has the token only if it
  // goes to the hub itself.
  HttpCall Post(const std::string& url, std::string_view type,
                std::string_view body) const;
  // Returns the address to use for one that the hub has given. A mirror passes
  // on those of the hub behind it.
  std::string ThroughEndpoint(const std::string& url) const;

  Retries NewRetries(int tries = kTries) const { return {request_, tries}; }
  // Sends the call until its reply is not transient, and returns that reply.
  absl::StatusOr<HttpReply> Send(const HttpCall& call, std::string_view task,
                                 int tries = kTries) const;
  // Works like Send, but a refusal is an error. It returns the reply's JSON.
  absl::StatusOr<Json> Ask(const HttpCall& call, std::string_view task) const;
  absl::Status Refusal(const HttpReply& reply, std::string_view task) const;
  // Returns what a server has said, in a form that may be shown.
  std::string Quote(std::string said) const;

 private:
  // Sends a call that only reads, and that the hub may lack.
  absl::StatusOr<HttpReply> Look(HttpCall call) const;

  const std::string endpoint_, id_;
  const HttpRequest request_;
};

inline constexpr char kJsonType[] = "application/json";

}  // namespace traind

#endif  // WORKER_PUSH_HUB_API_H_
