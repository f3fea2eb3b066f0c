#include "worker/push/push_command.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/base/text.h"
#include "worker/push/commit.h"
#include "worker/push/hub_api.h"
#include "worker/push/selection.h"

namespace traind {
namespace {

// Applies the hub's rules for the name of a user or of a repository.
bool IsHubName(std::string_view name) {
  const auto is_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  return !name.empty() && name.size() <= 96 && is_word(name.front()) &&
         is_word(name.back()) &&
         std::ranges::all_of(
             name,
             [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         !absl::StrContains(name, "--") && !absl::StrContains(name, "..") &&
         !name.ends_with(".git");
}

absl::StatusOr<std::string> RepositoryId(const std::string& destination) {
  std::string_view id = absl::StripSuffix(destination, "/");
  const bool has_scheme = absl::ConsumePrefix(&id, "hf://");
  const std::vector<std::string_view> names = absl::StrSplit(id, '/');
  if (!has_scheme || names.size() != 2 ||
      !std::ranges::all_of(names, IsHubName)) {
    return BadSpec("'", destination,
                   "' names no repository; expected hf://USER/REPO, each of at "
                   "most 96 letters, digits, '_', '-' and '.'");
  }
  return std::string(id);
}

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

}  // namespace

absl::Status PushCommand(const PushArguments& arguments, const Notify& notify,
                         bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(std::string id, RepositoryId(arguments.destination));
  if (absl::StripAsciiWhitespace(arguments.message).empty() ||
      !IsOneLine(arguments.message))
    return BadSpec("--message: expected one line of text");
  ASSIGN_OR_RETURN(std::vector<LocalFile> files,
                   SelectFiles(arguments.model, notify));
  ASSIGN_OR_RETURN(HubSettings settings, SettingsForWriting());
  absl::Mutex one_line_at_a_time;
  const HubApi hub(std::move(settings), std::move(id),
                   [&](const std::string& line) {
                     const absl::MutexLock lock(one_line_at_a_time);
                     notify(line);
                   });
  RETURN_IF_ERROR(OpenRepository(hub, arguments.is_public));
  ASSIGN_OR_RETURN(const std::string commit,
                   CommitFiles(hub, files, arguments.message));
  out << (json ? Serialize({{"url", hub.url()}, {"commit", commit}})
               : Printable(absl::StrCat("Pushed to ", hub.url(), " as commit ",
                                        commit)))
      << "\n";
  return absl::OkStatus();
}

}  // namespace traind
