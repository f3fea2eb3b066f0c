#include "worker/push/hub_api.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace traind {
namespace {

// A wrong HF_ENDPOINT shows at the first request, which so gives up soon.
constexpr int kFirstTries = 6;

Json JsonOf(const HttpReply& reply) {
  return Json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
}

}  // namespace

absl::StatusOr<bool> HubApi::Create(bool is_public) const {
  const std::pair<std::string, std::string> parts = absl::StrSplit(id_, '/');
  const std::string body =
      Serialize({{"organization", parts.first},
                 {"name", parts.second},
                 {"visibility", is_public ? "public" : "private"}});
  const std::string task = "create " + id_;
  const HttpCall call = Post(endpoint_ + "/api/repos/create", kJsonType, body);
  for (Retries retries = NewRetries(kFirstTries);;) {
    ASSIGN_OR_RETURN(const HttpReply reply, Send(call, task, kFirstTries));
    if (reply.ok()) return true;
    absl::Status refusal = Refusal(reply, task);
    if (reply.status != 409) {
      // A token may be allowed to write to a repository, and not to create one.
      ASSIGN_OR_RETURN(const RepoState state, Describe());
      if (state.commit.empty()) return refusal;
      return false;
    }
    if (!absl::StrContains(reply.body, "conflicting operation")) return false;
    RETURN_IF_ERROR(
        retries.Await(absl::UnavailableError(refusal.message()), reply));
  }
}

absl::StatusOr<HttpReply> HubApi::Look(HttpCall call) const {
  call.token = request_.token;
  HttpReply reply;
  // 501 says that the server has no such call, so waiting would not help.
  if (SendOnce(call, reply).ok() || reply.status == 501) return reply;
  return Send(call, "look at " + id_);
}

absl::StatusOr<std::string> HubApi::ReadText(const std::string& name) const {
  ASSIGN_OR_RETURN(const HttpReply reply,
                   Look({.url = url() + "/raw/main/" + name}));
  return reply.ok() ? reply.body : "";
}

absl::StatusOr<RepoState> HubApi::Describe() const {
  ASSIGN_OR_RETURN(const HttpReply reply, Look({.url = api_url()}));
  RepoState state;
  if (!reply.ok()) {
    // The answer about a file names the commit, even if that file is missing.
    ASSIGN_OR_RETURN(const HttpReply head,
                     Look({.method = HttpCall::Method::kHead,
                           .url = url() + "/resolve/main/config.json"}));
    state.commit = head.Header("x-repo-commit");
    return state;
  }
  const Json info = JsonOf(reply);
  state.commit = TextAt(info, "/sha");
  if (const Json& flag = At(info, "/private"); flag.is_boolean())
    state.is_private = flag.get<bool>();
  for (const Json& file : At(info, "/siblings"))
    state.names.insert(TextAt(file, "/rfilename"));
  return state;
}

HttpCall HubApi::Post(const std::string& url, std::string_view type,
                      std::string_view body) const {
  return {.method = HttpCall::Method::kPost,
          .url = url,
          .token = SameOrigin(url, endpoint_) ? request_.token : "",
          .headers = {absl::StrCat("Content-Type: ", type)},
          .body = body};
}

std::string HubApi::ThroughEndpoint(const std::string& url) const {
  std::string_view rest = url;
  return absl::ConsumePrefix(&rest, kDefaultHubEndpoint) &&
                 rest.starts_with('/')
             ? absl::StrCat(endpoint_, rest)
             : url;
}

absl::StatusOr<HttpReply> HubApi::Send(const HttpCall& call,
                                       std::string_view task, int tries) const {
  Retries retries = NewRetries(tries);
  for (int count = 0;; ++count) {
    HttpReply reply;
    const absl::Status fault =
        Annotate(SendOnce(call, reply), absl::StrCat("cannot ", task));
    if (fault.ok()) return reply;
    if (count % 10 == 0 && absl::IsUnavailable(fault) && reply.status != 429)
      notify()(absl::StrCat("Notice: ", fault.message(), "; trying again"));
    RETURN_IF_ERROR(retries.Await(fault, reply));
  }
}

absl::StatusOr<Json> HubApi::Ask(const HttpCall& call,
                                 std::string_view task) const {
  ASSIGN_OR_RETURN(const HttpReply reply, Send(call, task));
  if (!reply.ok()) return Refusal(reply, task);
  return JsonOf(reply);
}

absl::Status HubApi::Refusal(const HttpReply& reply,
                             std::string_view task) const {
  const Json body = JsonOf(reply);
  std::string said = TextAt(body, "/error");
  if (said.empty()) said = TextAt(body, "/message");
  if (said.empty()) said = reply.Header("x-error-message");
  const bool about_token = (reply.status == 401 || reply.status == 403) &&
                           SameOrigin(reply.url, endpoint_);
  return Failure("cannot ", task, ": HTTP ", reply.status,
                 about_token ? "; see that HF_TOKEN may write to " + id_ : "",
                 Quote(said));
}

std::string HubApi::Quote(std::string said) const {
  return said.empty() ? ""
                      : "; the hub says: " +
                            WithoutSecrets(std::move(said), {request_.token});
}

}  // namespace traind
