// Downloads models from the Hugging Face hub.

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "worker/hub/fetchers.h"
#include "worker/hub/http.h"

namespace traind {
namespace {

constexpr absl::Duration kProgressInterval = absl::Seconds(5);

std::string Variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

Path PathVariable(const char* name, const Path& fallback) {
  const std::string value = Variable(name, fallback);
  return value.starts_with("~/") ? Variable("HOME") + value.substr(1) : value;
}

// What the server sends becomes a file's name only if it passes this.
bool IsHash(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isxdigit);
}

class HubFiles : public ModelFiles {
 public:
  HubFiles(const std::string& id, Notify notify)
      : ModelFiles(id), notify_(std::move(notify)) {
    const Path home =
        PathVariable("HF_HOME", UserCacheFolder() / "huggingface");
    const Path cache = PathVariable(
        "HF_HUB_CACHE", PathVariable("HUGGINGFACE_HUB_CACHE", home / "hub"));
    const std::string name =
        "models--" + absl::StrReplaceAll(id, {{"/", "--"}});
    folder_ = cache / name;
    locks_ = cache / ".locks" / name;
    const std::string saved =
        ReadFile(PathVariable("HF_TOKEN_PATH", home / "token")).value_or("");
    token_ = absl::StripAsciiWhitespace(
        Variable("HF_TOKEN", Variable("HUGGING_FACE_HUB_TOKEN", saved)));
    for (const char* variable : {"TRANSFORMERS_OFFLINE", "HF_HUB_OFFLINE"}) {
      const std::string value = absl::AsciiStrToLower(Variable(variable));
      if (value == "1" || value == "on" || value == "yes" || value == "true")
        reachable_ = Failure(variable, " is set");
    }
  }

  // Fixes the commit that all files come from: the hub's, else the cache's.
  absl::Status PinCommit(const std::string& revision) {
    if (IsHash(revision) && IsFolder(folder_ / "snapshots" / revision)) {
      commit_ = revision;
      return absl::OkStatus();
    }
    const Path ref = folder_ / "refs" / revision;
    const std::string cached = ReadFile(ref).value_or("");
    const absl::StatusOr<std::string> current = AskForCommit(revision);
    if (!current.ok()) {
      if (!IsHash(cached)) return current.status();
      if (reachable_.ok())
        notify_(absl::StrCat("Notice: taking the cached commit ", cached,
                             ", as ", current.status().message()));
      reachable_ = current.status();
      commit_ = cached;
      return absl::OkStatus();
    }
    commit_ = *current;
    if (commit_ == cached || commit_ == revision) return absl::OkStatus();
    ASSIGN_OR_RETURN(const File lock, Lock("refs"));
    RETURN_IF_ERROR(MakeFolders(ref.parent_path()));
    return WriteFileAtomically(ref, commit_);
  }

  std::string commit() const override { return commit_; }

  absl::StatusOr<std::optional<Path>> Find(const std::string& name) override {
    Path link = folder_ / "snapshots" / commit_ / name;
    const Path absent = folder_ / ".no_exist" / commit_ / name;
    if (Exists(link)) return link;
    if (Exists(absent)) return std::nullopt;
    const absl::StatusOr<HttpReply> reply = Head(commit_, name);
    if (!reply.ok()) {
      // Had the hub answered before, another try might still reach it.
      if (answered_) return reply.status();
      reachable_ = reply.status();
      // huggingface_hub records only the absences that it has asked about.
      notify_(absl::StrCat("Notice: the hub is out of reach, and ", reference(),
                           "/", name, " is not cached; taking it as absent"));
      return std::nullopt;
    }
    // The record is for good, so it takes the hub's own word.
    if (reply->Header("x-error-code") == "EntryNotFound") {
      RETURN_IF_ERROR(MakeFolders(absent.parent_path()));
      RETURN_IF_ERROR(File::Lock(absent, /*wait=*/true).status());
      return std::nullopt;
    }
    if (reply->status >= 400 && reply->headers.contains("x-linked-etag")) {
      return absl::UnavailableError(
          absl::StrCat(Url(commit_, name), ": the hub's storage answered HTTP ",
                       reply->status));
    }
    if (reply->status == 404) return std::nullopt;
    if (reply->status >= 400) return Refusal(*reply, commit_);
    ASSIGN_OR_RETURN(const Path blob, FetchBlob(name, *reply));
    RETURN_IF_ERROR(MakeFolders(link.parent_path()));
    std::error_code error;
    std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()),
                                    link, error);
    if (!Exists(link)) return Failure(link.string(), ": ", error.message());
    return link;
  }

  absl::Status Missing(std::string_view what) const override {
    if (reachable_.ok()) return ModelFiles::Missing(what);
    return Annotate(reachable_, absl::StrCat("the cache has no ", what));
  }

 private:
  std::string Url(const std::string& revision, const std::string& name) const {
    const std::string hub = Variable("HF_ENDPOINT", "https://huggingface.co");
    return absl::StrCat(
        absl::StripSuffix(hub, "/"), "/", reference(), "/resolve/",
        absl::StrReplaceAll(revision, {{"/", "%2F"}}), "/", name);
  }

  absl::StatusOr<HttpReply> Head(const std::string& revision,
                                 const std::string& name) {
    if (!reachable_.ok() && !commit_.empty()) return reachable_;
    absl::StatusOr<HttpReply> reply =
        reachable_.ok() ? HttpHead(Url(revision, name), token_) : reachable_;
    answered_ |= reply.ok();
    return Annotate(std::move(reply),
                    "cannot reach the hub for " + reference());
  }

  absl::StatusOr<std::string> AskForCommit(const std::string& revision) {
    // An adapter has no such file, but the answer still names the commit.
    ASSIGN_OR_RETURN(const HttpReply reply, Head(revision, "config.json"));
    std::string commit = reply.Header("x-repo-commit");
    if (IsHash(commit) && (reply.status < 400 || reply.status == 404))
      return commit;
    answered_ = false;
    return Refusal(reply, revision);
  }

  absl::Status Refusal(const HttpReply& reply,
                       const std::string& revision) const {
    const std::string code = reply.Header("x-error-code");
    const char* about_token =
        token_.empty() ? "set HF_TOKEN" : "see that HF_TOKEN has access to it";
    if (code == "RevisionNotFound")
      return absl::NotFoundError(
          absl::StrCat(reference(), " has no revision '", revision, "'"));
    if (code == "GatedRepo")
      return Failure(reference(),
                     " is gated; accept its terms on the hub, and ",
                     about_token);
    return absl::NotFoundError(absl::StrCat(
        "'", reference(), "' is no folder, and the hub has no such model",
        revision == "main" ? "" : " or revision", " (HTTP ", reply.status,
        "); for a private or gated one, ", about_token));
  }

  absl::StatusOr<Path> FetchBlob(const std::string& name,
                                 const HttpReply& head) const {
    const bool linked = head.headers.contains("x-linked-etag");
    std::string etag(absl::StripPrefix(
        head.Header(linked ? "x-linked-etag" : "etag"), "W/"));
    std::erase(etag, '"');
    Download download{.url = Url(commit_, name),
                      .token = token_,
                      .path = folder_ / "blobs" / etag};
    if (!IsHash(etag))
      return Failure(download.url, ": the hub answered without a file");
    ASSIGN_OR_RETURN(const File lock, Lock(etag));
    if (Exists(download.path)) return download.path;

    // Small files have Git's hash.
    if (linked && etag.size() == 64) download.sha256 = etag;
    for (const char* header : {"content-length", "x-linked-size"}) {
      if (int64_t bytes = 0; absl::SimpleAtoi(head.Header(header), &bytes))
        download.bytes = bytes;
    }
    const std::string what =
        absl::StrCat("Downloading ", reference(), "/", name);
    const std::string size =
        download.bytes ? FormatBytes(*download.bytes) : "unknown size";
    notify_(absl::StrCat(what, " (", size, ")"));
    absl::Time shown = absl::Now();
    download.on_progress = [&](int64_t bytes) {
      if (absl::Now() - shown < kProgressInterval) return;
      shown = absl::Now();
      notify_(absl::StrCat(what, ": ", FormatBytes(bytes), " of ", size));
    };
    RETURN_IF_ERROR(MakeFolders(download.path.parent_path()));
    RETURN_IF_ERROR(HttpDownload(download));
    return download.path;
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
  bool answered_ = false;
};

class Hub : public Fetcher {
 public:
  bool Handles(const Location& location) const override {
    return location.is_hub_id();
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> OpenModel(
      const Location& location, const std::string& revision,
      const Notify& notify) const override {
    auto files = std::make_unique<HubFiles>(location.text(), notify);
    RETURN_IF_ERROR(files->PinCommit(revision.empty() ? "main" : revision));
    return files;
  }

  absl::StatusOr<FetchedData> FetchData(
      const Location& location, const Notify& /*notify*/) const override {
    return BadSpec("'", location.text(), "' is the id of a model, not of data");
  }
};

}  // namespace

const Fetcher* HubFetcher() {
  static const Fetcher* const kFetcher = new Hub();
  return kFetcher;
}

}  // namespace traind
