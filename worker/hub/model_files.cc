#include "worker/hub/model_files.h"

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/output_folder.h"
#include "worker/hub/http.h"

namespace traind {
namespace {

std::string Variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

// What the server sends becomes a file's name only if it passes this.
bool IsHash(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isxdigit);
}

class FolderFiles : public ModelFiles {
 public:
  explicit FolderFiles(const Path& folder) : ModelFiles(folder) {}

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    const Path path = Path(reference()) / name;
    return Exists(path) ? std::optional(path) : std::nullopt;
  }
};

// Shares huggingface_hub's cache, so that nothing is downloaded twice.
class HubFiles : public ModelFiles {
 public:
  HubFiles(const std::string& id, Notify notify)
      : ModelFiles(id), notify_(std::move(notify)) {
    const Path home = Variable("HF_HOME", UserCacheFolder() / "huggingface");
    const Path cache = Variable("HF_HUB_CACHE", home / "hub");
    std::string name = "models--" + id;
    if (const size_t slash = name.find('/'); slash != std::string::npos) {
      name.replace(slash, 1, "--");
    }
    folder_ = cache / name;
    locks_ = cache / ".locks" / name;
    token_ = absl::StripAsciiWhitespace(
        Variable("HF_TOKEN", ReadFile(home / "token").value_or("")));
    const std::string offline = Variable("HF_HUB_OFFLINE", "0");
    if (offline != "0" && absl::AsciiStrToLower(offline) != "false") {
      reachable_ = absl::UnavailableError("HF_HUB_OFFLINE is set");
    }
  }

  // Fixes the commit that all files come from: the hub's, else the cache's.
  absl::Status PinCommit() {
    const Path ref = folder_ / "refs" / "main";
    const absl::StatusOr<std::string> cached = ReadFile(ref);
    const absl::StatusOr<HttpReply> reply = Head("main", "config.json");
    if (!reply.ok()) {
      if (!cached.ok() || !IsHash(*cached)) return reply.status();
      reachable_ = reply.status();
      commit_ = *cached;
      return absl::OkStatus();
    }
    commit_ = reply->Header("x-repo-commit");
    if (!IsHash(commit_)) {
      return absl::NotFoundError(absl::StrCat(
          "'", reference(),
          "' is no folder, and the hub has no such model (HTTP ", reply->status,
          "); for a private or gated one, set HF_TOKEN"));
    }
    if (cached.ok() && *cached == commit_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const File lock, Lock("main"));
    RETURN_IF_ERROR(MakeFolders(ref.parent_path()));
    return WriteFileAtomically(ref, commit_);
  }

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    Path link = folder_ / "snapshots" / commit_ / name;
    const Path absent = folder_ / ".no_exist" / commit_ / name;
    if (Exists(link)) return link;
    if (Exists(absent)) return std::nullopt;
    if (!reachable_.ok()) {
      // huggingface_hub records only the absences that it has asked about.
      notify_(absl::StrCat("Notice: the hub is out of reach, and ", reference(),
                           "/", name, " is not cached; taking it as absent"));
      return std::nullopt;
    }

    ASSIGN_OR_RETURN(const HttpReply reply, Head(commit_, name));
    if (reply.status == 404) {
      RETURN_IF_ERROR(MakeFolders(absent.parent_path()));
      RETURN_IF_ERROR(File::Lock(absent, /*wait=*/true).status());
      return std::nullopt;
    }
    std::string etag = reply.Header("x-linked-etag");
    if (etag.empty()) etag = absl::StripPrefix(reply.Header("etag"), "W/");
    std::erase(etag, '"');
    if (reply.status >= 400 || !IsHash(etag)) {
      return Failure(Url(commit_, name), ": the hub answered HTTP ",
                     reply.status, " without a file");
    }
    const Path blob = folder_ / "blobs" / etag;
    ASSIGN_OR_RETURN(const File lock, Lock(etag));
    if (!Exists(blob)) {
      notify_(absl::StrCat("Downloading ", reference(), "/", name));
      RETURN_IF_ERROR(MakeFolders(blob.parent_path()));
      RETURN_IF_ERROR(HttpDownload(Url(commit_, name), token_, blob));
    }
    RETURN_IF_ERROR(MakeFolders(link.parent_path()));
    std::error_code error;
    std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()),
                                    link, error);
    if (!Exists(link)) return Failure(link.string(), ": ", error.message());
    return link;
  }

  absl::Status Missing(std::string_view what) const override {
    if (reachable_.ok()) return ModelFiles::Missing(what);
    return Failure("the cache has no ", what, ": ", reachable_.message());
  }

 private:
  std::string Url(const std::string& revision, const std::string& name) const {
    const std::string hub = Variable("HF_ENDPOINT", "https://huggingface.co");
    return absl::StrCat(absl::StripSuffix(hub, "/"), "/", reference(),
                        "/resolve/", revision, "/", name);
  }

  absl::StatusOr<HttpReply> Head(const std::string& revision,
                                 const std::string& name) const {
    return Annotate(
        reachable_.ok() ? HttpHead(Url(revision, name), token_) : reachable_,
        "cannot reach the hub for " + reference());
  }

  absl::StatusOr<File> Lock(const std::string& name) const {
    RETURN_IF_ERROR(MakeFolders(locks_));
    return File::Lock(locks_ / (name + ".lock"), /*wait=*/true);
  }

  Notify notify_;
  Path folder_;
  Path locks_;
  std::string token_;
  std::string commit_;
  absl::Status reachable_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelFiles>> ModelFiles::Open(
    const std::string& reference, const Notify& notify) {
  if (!reference.starts_with('/')) {
    auto files = std::make_unique<HubFiles>(reference, notify);
    RETURN_IF_ERROR(files->PinCommit());
    return files;
  }
  if (!IsFolder(reference)) {
    return absl::NotFoundError(reference + ": no such folder");
  }
  const Path exported = OutputFolder(reference).model();
  const bool is_output =
      !Exists(Path(reference) / "config.json") && IsFolder(exported);
  return std::make_unique<FolderFiles>(is_output ? exported : Path(reference));
}

absl::StatusOr<Path> ModelFiles::Require(const std::string& name) {
  ASSIGN_OR_RETURN(std::optional<Path> path, Find(name));
  if (path) return *std::move(path);
  return Missing(name);
}

absl::Status ModelFiles::Missing(std::string_view what) const {
  return absl::NotFoundError(
      absl::StrCat("found no ", what, " for ", reference_));
}

}  // namespace traind
