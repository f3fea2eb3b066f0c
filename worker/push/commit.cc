#include "worker/push/commit.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/job/output_folder.h"
#include "worker/export/model_card.h"
#include "worker/push/lfs_upload.h"
#include "worker/push/selection.h"

namespace traind {
namespace {

constexpr int64_t kSampleBytes = 512;
constexpr size_t kFilesInARequest = 256;
// Such a file travels inside the commit. The hub's own limit is lower.
constexpr int64_t kMaxRegularBytes = 256 << 20;
constexpr int kParentHasMoved = 412;

std::string Line(const char* key, const Json& value) {
  return Serialize({{"key", key}, {"value", value}}) + "\n";
}

class Committer {
 public:
  Committer(const HubApi& hub, std::vector<LocalFile>& files)
      : hub_(hub), files_(files) {}

  // A commit whose reply is lost may have been made. Each try therefore
  // compares the files anew, and names the parent that it compared them with.
  absl::StatusOr<std::string> Run(const std::string& message) {
    for (Retries retries = hub_.NewRetries();;) {
      ASSIGN_OR_RETURN(const RepoState state, hub_.Describe());
      ASSIGN_OR_RETURN(const std::string changes, PrepareChanges(state));
      if (changes.empty() && !state.commit.empty()) {
        if (!has_tried_) Tell("The repository already has these files");
        return state.commit;
      }
      Json header = {{"summary", message}, {"description", ""}};
      if (!state.commit.empty()) header["parentCommit"] = state.commit;
      HttpReply reply;
      absl::StatusOr<std::string> commit =
          Send(Line("header", header) + changes, reply);
      if (commit.ok()) return commit;
      RETURN_IF_ERROR(retries.Await(commit.status(), reply));
      Tell(absl::StrCat("Notice: ", commit.status().message(),
                        "; trying again"));
    }
  }

 private:
  void Tell(const std::string& line) {
    if (told_.insert(line).second) hub_.notify()(line);
  }

  absl::StatusOr<std::string> Send(const std::string& body, HttpReply& reply) {
    const std::string task = "commit to " + hub_.id();
    has_tried_ = true;
    RETURN_IF_ERROR(Annotate(SendOnce(hub_.Post(hub_.api_url() + "/commit/main",
                                                "application/x-ndjson", body),
                                      reply),
                             "cannot " + task));
    if (reply.status == kParentHasMoved || reply.status == 409)
      return absl::UnavailableError(hub_.Refusal(reply, task).message());
    if (!reply.ok()) return hub_.Refusal(reply, task);
    std::string commit =
        TextAt(Json::parse(reply.body, nullptr, false), "/commitOid");
    if (commit.empty())
      return Failure("cannot ", task, ": the hub's reply names no commit");
    return commit;
  }

  // Returns what the hub says of each name: how it takes that file, and the id
  // of the one that it has.
  absl::StatusOr<std::map<std::string, Json>> AskAboutFiles() const {
    std::map<std::string, Json> verdicts;
    for (size_t i = 0; i < files_.size();) {
      Json asked = Json::array();
      for (; i < files_.size() && asked.size() < kFilesInARequest; ++i) {
        const LocalFile& file = files_[i];
        ASSIGN_OR_RETURN(const std::string sample,
                         file.ReadStart(kSampleBytes));
        asked.push_back({{"path", file.name},
                         {"size", file.bytes},
                         {"sample", absl::Base64Escape(sample)}});
      }
      const std::string body = Serialize({{"files", asked}});
      ASSIGN_OR_RETURN(const Json reply,
                       hub_.Ask(hub_.Post(hub_.api_url() + "/preupload/main",
                                          kJsonType, body),
                                "upload to " + hub_.id()));
      for (const Json& verdict : At(reply, "/files"))
        verdicts[TextAt(verdict, "/path")] = verdict;
    }
    return verdicts;
  }

  // Returns the commit's line for the file, once the hub's storage has it. The
  // line is empty if the repository's file has the id `remote` of this one.
  absl::StatusOr<std::string> PrepareFile(LocalFile& file, bool is_lfs,
                                          const std::string& remote) {
    if (file.sha256.empty()) RETURN_IF_ERROR(file.Hash(hub_.notify()));
    if (is_lfs) {
      if (remote == file.sha256) return "";
      if (stored_.insert(file.sha256).second)
        RETURN_IF_ERROR(UploadLfsObject(hub_, file));
      return Line("lfsFile", {{"path", file.name},
                              {"algo", "sha256"},
                              {"oid", file.sha256},
                              {"size", file.bytes}});
    }
    if (file.bytes > kMaxRegularBytes) {
      return Failure("the hub wants ", file.name,
                     " without Git LFS, and it is too large for that");
    }
    ASSIGN_OR_RETURN(const std::string text, file.ReadStart(file.bytes));
    if (IsGitIdOf(remote, text)) return "";
    return Line("file", {{"path", file.name},
                         {"encoding", "base64"},
                         {"content", absl::Base64Escape(text)}});
  }

  absl::StatusOr<std::string> PrepareChanges(const RepoState& state) {
    ASSIGN_OR_RETURN(auto verdicts, AskAboutFiles());
    std::string lines;
    for (LocalFile& file : files_) {
      const Json& verdict = verdicts[file.name];
      const std::string mode = TextAt(verdict, "/uploadMode");
      if (mode != "lfs" && mode != "regular")
        return Failure("the hub does not say how it takes ", file.name);
      if (At(verdict, "/shouldIgnore") == true) {
        Tell("Warning: the repository's .gitignore leaves out " + file.name);
        continue;
      }
      const std::string remote = TextAt(verdict, "/oid");
      if (file.is_generated_card &&
          (!remote.empty() || state.names.contains(file.name))) {
        ASSIGN_OR_RETURN(const std::string card, hub_.ReadText(file.name));
        if (!IsUneditedCard(card)) {
          if (!has_tried_)
            Tell(absl::StrCat("Keeping the repository's ", file.name,
                              "; check that it describes this model"));
          continue;
        }
      }
      // Without a known commit to return, the unchanged files are sent too.
      ASSIGN_OR_RETURN(const std::string line,
                       PrepareFile(file, mode == "lfs" && file.bytes > 0,
                                   state.commit.empty() ? "" : remote));
      lines += line;
    }
    return lines + RemoveOldWeights(state);
  }

  // Transformers prefers model.safetensors to an index, for example, so it
  // would load an earlier model in silence.
  std::string RemoveOldWeights(const RepoState& state) {
    if (std::ranges::none_of(files_, IsModelWeights, &LocalFile::name))
      return "";
    std::string lines;
    for (const std::string& name : state.names) {
      if (std::ranges::count(files_, name, &LocalFile::name) > 0) continue;
      if (name == kAdapterConfigFile) {
        Tell(
            "Warning: the repository also has an adapter, which Transformers "
            "will load on top of this model");
      }
      if (!IsModelWeights(name)) continue;
      Tell("Notice: removing the earlier model's " + name);
      lines += Line("deletedFile", {{"path", name}});
    }
    return lines;
  }

  const HubApi& hub_;
  std::vector<LocalFile>& files_;
  // Holds the digests of the files that the hub's storage is known to have.
  std::set<std::string> stored_;
  std::set<std::string> told_;
  bool has_tried_ = false;
};

}  // namespace

absl::StatusOr<std::string> CommitFiles(const HubApi& hub,
                                        std::vector<LocalFile>& files,
                                        const std::string& message) {
  return Committer(hub, files).Run(message);
}

}  // namespace traind
