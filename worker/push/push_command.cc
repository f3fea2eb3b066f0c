#include "worker/push/push_command.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "common/base/text.h"
#include "common/spec/urls.h"
#include "worker/push/commit.h"
#include "worker/push/hub_api.h"
#include "worker/push/selection.h"

namespace traind {
namespace {

absl::StatusOr<HubSettings> SettingsForWriting() {
  if (IsSwitchedOn("HF_HUB_OFFLINE"))
    return Failure("cannot reach the hub: HF_HUB_OFFLINE is set");
  HubSettings settings = HubSettings::FromEnvironment();
  if (settings.token.empty()) {
    return Failure(
        "the hub needs a token that may write; set HF_TOKEN, or run `hf auth "
        "login`");
  }
  if (!std::ranges::all_of(settings.token, absl::ascii_isgraph))
    return Failure("the hub's token has spaces or other stray characters");
  return settings;
}

// An existing repository keeps its visibility.
absl::Status OpenRepository(const HubApi& hub, bool is_public) {
  ASSIGN_OR_RETURN(const bool created, hub.Create(is_public));
  ASSIGN_OR_RETURN(const RepoState state, hub.Describe());
  const bool differs = state.is_private == is_public;
  if (differs && created && !is_public) {
    return Failure("the hub has made ", hub.id(),
                   " public, so nothing is uploaded; make it private in its "
                   "settings, and push again");
  }
  if (differs) {
    hub.notify()(absl::StrCat("Warning: ", hub.id(), " is ",
                              is_public ? "private" : "public",
                              ", and stays so unless you change its settings"));
  } else if (created) {
    hub.notify()(absl::StrCat("Created the ", is_public ? "public" : "private",
                              " repository ", hub.id()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> RepositoryId(const PushArguments& arguments) {
  return Annotate(ParseHubRepository(arguments.destination), "the destination");
}

}  // namespace

absl::Status PrepareToPush(const PushArguments& arguments,
                           const Notify& notify) {
  ASSIGN_OR_RETURN(std::string id, RepositoryId(arguments));
  ASSIGN_OR_RETURN(HubSettings settings, SettingsForWriting());
  const HubApi hub(std::move(settings), std::move(id), notify);
  RETURN_IF_ERROR(OpenRepository(hub, arguments.is_public));
  // The hub answers this only to those who may write, and it stores nothing.
  RETURN_IF_ERROR(
      hub.Ask(hub.Post(
                  hub.api_url() + "/preupload/main", kJsonType,
                  R"({"files":[{"path":"README.md","size":0,"sample":""}]})"),
              "upload to " + hub.id())
          .status());
  ASSIGN_OR_RETURN(const RepoState state, hub.Describe());
  if (std::ranges::any_of(state.names, [](const std::string& name) {
        return name.ends_with(".safetensors");
      })) {
    notify(absl::StrCat("Warning: ", hub.id(),
                        " already has weights, which the result will replace; "
                        "they stay in the commit ",
                        state.commit));
  }
  return absl::OkStatus();
}

absl::StatusOr<Pushed> Push(const PushArguments& arguments,
                            const v1::Summary* summary, const Notify& notify) {
  ASSIGN_OR_RETURN(std::string id, RepositoryId(arguments));
  if (absl::StripAsciiWhitespace(arguments.message).empty() ||
      !IsOneLine(arguments.message))
    return BadSpec("--message: expected one line of text");
  ASSIGN_OR_RETURN(std::vector<LocalFile> files,
                   SelectFiles(arguments.model, summary, notify));
  ASSIGN_OR_RETURN(HubSettings settings, SettingsForWriting());
  absl::Mutex one_line_at_a_time;
  const HubApi hub(std::move(settings), std::move(id),
                   [&](const std::string& line) {
                     const absl::MutexLock lock(one_line_at_a_time);
                     notify(line);
                   });
  RETURN_IF_ERROR(OpenRepository(hub, arguments.is_public));
  ASSIGN_OR_RETURN(std::string commit,
                   CommitFiles(hub, files, arguments.message));
  return Pushed{hub.id(), hub.url(), std::move(commit)};
}

std::string Pushed::Describe() const {
  return Printable(absl::StrCat("Pushed to ", url, " as commit ", commit));
}

absl::Status PushCommand(const PushArguments& arguments, const Notify& notify,
                         bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(const Pushed pushed,
                   Push(arguments, /*summary=*/nullptr, notify));
  out << (json ? Serialize({{"url", pushed.url}, {"commit", pushed.commit}})
               : pushed.Describe())
      << "\n";
  return absl::OkStatus();
}

}  // namespace traind
