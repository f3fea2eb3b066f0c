#include "worker/hub/hub_repo.h"

#include <algorithm>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/fs/shared_cache.h"
#include "worker/hub/hub_settings.h"
#include "worker/hub/hub_tree.h"
#include "worker/hub/json_file.h"

namespace traind {
namespace {

constexpr absl::Duration kProgressInterval = absl::Seconds(5);

// What the server sends becomes a file's name only if it passes this.
bool IsHash(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isxdigit);
}

std::string EscapeRevision(const std::string& revision) {
  return absl::StrReplaceAll(revision, {{"/", "%2F"}});
}

bool LacksOnlyTheFile(const HttpReply& reply) {
  return reply.Header("x-error-code") == "EntryNotFound";
}

Names NamesInFolder(const Path& folder) {
  Names names;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       entry != end; entry.increment(error)) {
    if (!IsFolder(entry->path()))
      names.push_back(entry->path().lexically_relative(folder));
  }
  return names;
}

}  // namespace

HubRepo::HubRepo(Kind kind, std::string id, Notify notify)
    : kind_(kind), id_(std::move(id)), notify_(std::move(notify)) {
  const HubSettings settings = HubSettings::FromEnvironment();
  endpoint_ = settings.endpoint;
  token_ = settings.token;
  const std::string name = (kind == Kind::kModel ? "models--" : "datasets--") +
                           absl::StrReplaceAll(id_, {{"/", "--"}});
  folder_ = settings.cache / name;
  locks_ = settings.cache / ".locks" / name;
  for (const char* variable :
       {kind == Kind::kModel ? "TRANSFORMERS_OFFLINE" : "HF_DATASETS_OFFLINE",
        "HF_HUB_OFFLINE"}) {
    if (IsSwitchedOn(variable)) reachable_ = Failure(variable, " is set");
  }
  reachable_ = Annotate(reachable_, "cannot reach the hub for " + id_);
}

absl::StatusOr<HubRepo> HubRepo::Open(Kind kind, const std::string& id,
                                      const std::string& revision,
                                      const Notify& notify) {
  HubRepo repo(kind, id, notify);
  RETURN_IF_ERROR(repo.PinCommit(revision.empty() ? "main" : revision));
  return repo;
}

std::string HubRepo::FileUrl(const std::string& revision,
                             const std::string& name) const {
  return absl::StrCat(endpoint_, kind_ == Kind::kModel ? "/" : "/datasets/",
                      id_, "/resolve/", EscapeRevision(revision), "/",
                      EscapeUrlPath(name));
}

std::string HubRepo::ApiUrl() const {
  return absl::StrCat(endpoint_,
                      kind_ == Kind::kModel ? "/api/models/" : "/api/datasets/",
                      id_);
}

absl::StatusOr<HttpReply> HubRepo::Ask(Method method, const std::string& url) {
  RETURN_IF_ERROR(reachable_);
  const std::string token = SameOrigin(url, endpoint_) ? token_ : "";
  ASSIGN_OR_RETURN(HttpReply reply,
                   Annotate(method({url, token, notify_}),
                            "cannot reach the hub for " + id_));
  answered_ = true;
  if (reply.status != 401 || token.empty()) return reply;
  // The hub refuses a bad token even for what needs none.
  absl::StatusOr<HttpReply> anonymous = method({url, "", notify_});
  if (!anonymous.ok() ||
      (anonymous->status >= 400 && !LacksOnlyTheFile(*anonymous)))
    return reply;
  notify_(absl::StrCat("Warning: the hub refuses the token, so ", id_,
                       " is read without it; renew HF_TOKEN, or log in again"));
  token_.clear();
  return anonymous;
}

absl::Status HubRepo::Refusal(const HttpReply& reply,
                              const std::string& revision) const {
  const std::string code = reply.Header("x-error-code");
  const char* about_token =
      token_.empty() ? "set HF_TOKEN" : "see that HF_TOKEN has access to it";
  std::string said = WithoutSecrets(reply.Header("x-error-message"), {token_});
  if (!said.empty()) said = "; the hub says: " + Printable(said);
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(
        absl::StrCat(id_, " has no revision '", revision, "'", said));
  }
  if (code == "GatedRepo") {
    return Failure(id_, " is gated; accept its terms on the hub, and ",
                   about_token, said);
  }
  if (reply.status != 401 && reply.status != 404 && !said.empty())
    return Failure("the hub refuses ", id_, " (HTTP ", reply.status, ")", said);
  return absl::NotFoundError(absl::StrCat(
      kind_ == Kind::kModel
          ? "'" + id_ + "' is no folder, and the hub has no such model"
          : "the hub has no data set '" + id_ + "'",
      revision == "main" ? "" : " or revision", " (HTTP ", reply.status,
      "); for a private or gated one, ", about_token, said));
}

absl::Status HubRepo::PinCommit(const std::string& revision) {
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
      notify_(absl::StrCat("Notice: taking the cached commit ", cached, ", as ",
                           current.status().message()));
    reachable_ = current.status();
    answered_ = false;
    commit_ = cached;
    return absl::OkStatus();
  }
  commit_ = *current;
  if (commit_ != cached && commit_ != revision)
    WriteRecord(ref, commit_).IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<std::string> HubRepo::AskForCommit(const std::string& revision) {
  if (kind_ == Kind::kDataset) {
    ASSIGN_OR_RETURN(
        const HttpReply reply,
        Ask(HttpGet, ApiUrl() + "/revision/" + EscapeRevision(revision)));
    const Json info = Json::parse(reply.body, nullptr, false);
    if (const Json& sha = Member(info, "sha");
        reply.status == 200 && sha.is_string() && IsHash(sha))
      return sha.get<std::string>();
    // A mirror may lack that call, and still tell the commit as for a model.
    if (reply.status == 401 || reply.status == 403 ||
        reply.headers.contains("x-error-code"))
      return Refusal(reply, revision);
  }
  // The file may be missing, as from an adapter. The answer names the commit
  // even then.
  const char* name = kind_ == Kind::kModel ? "config.json" : kDataCardFile;
  ASSIGN_OR_RETURN(const HttpReply reply,
                   Ask(HttpHead, FileUrl(revision, name)));
  std::string commit = reply.Header("x-repo-commit");
  if (IsHash(commit) && (reply.status < 400 || reply.status == 404))
    return commit;
  return Refusal(reply, revision);
}

// Such records only save requests later. Callers therefore go on without them,
// which lets a read-only cache serve.
absl::Status HubRepo::WriteRecord(const Path& path,
                                  const std::string& text) const {
  ASSIGN_OR_RETURN(const File lock, Lock("refs"));
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  return WriteFileAtomically(path, text);
}

absl::StatusOr<File> HubRepo::Lock(const std::string& name) const {
  RETURN_IF_ERROR(MakeFolders(locks_));
  return File::Lock(locks_ / (name + ".lock"), /*wait=*/true);
}

absl::StatusOr<Names> HubRepo::CachedOrNewTree() {
  // huggingface_hub trusts the first of these files, so only a tree with all
  // that it expects goes there.
  const Path shared = folder_ / "trees" / (commit_ + ".json");
  const Path own = folder_ / "trees" / (commit_ + ".names.json");
  for (const Path& path : {shared, own}) {
    if (const auto tree = HubTree::Read(path)) return tree->names();
  }
  HubTree tree;
  std::set<std::string> asked;
  for (std::string url =
           ApiUrl() + "/tree/" + commit_ + "?recursive=true&expand=false";
       !url.empty();) {
    if (!asked.insert(url).second)
      return Failure("the pages of the hub's list of ", id_, " form a loop");
    ASSIGN_OR_RETURN(const HttpReply reply, Ask(HttpGet, url));
    if (reply.status != 200) return Refusal(reply, commit_);
    RETURN_IF_ERROR(Annotate(tree.AddPage(reply.body), id_));
    url = NextPage(reply);
  }
  WriteRecord(tree.has_details() ? shared : own, tree.Serialize())
      .IgnoreError();
  return tree.names();
}

absl::StatusOr<Names> HubRepo::List() {
  absl::StatusOr<Names> names = CachedOrNewTree();
  if (!names.ok()) {
    // Older versions of huggingface_hub cached files without their tree.
    if (answered_ || !IsFolder(snapshot())) return names;
    notify_(absl::StrCat("Warning: taking the cached files of ", id_,
                         " for all of them, as ", names.status().message()));
    names = NamesInFolder(snapshot());
  }
  Names safe, unsafe;
  for (std::string& name : *names)
    (IsSafeRelativeName(name) ? safe : unsafe).push_back(std::move(name));
  if (!unsafe.empty()) {
    notify_(absl::StrCat("Warning: leaving out files of ", id_,
                         " whose names cannot be stored: ", ListSome(unsafe)));
  }
  return safe;
}

absl::StatusOr<std::optional<Path>> HubRepo::Find(const std::string& name) {
  const Path absent = folder_ / ".no_exist" / commit_ / name;
  if (Exists(snapshot() / name)) return snapshot() / name;
  if (Exists(absent)) return std::nullopt;
  const absl::StatusOr<HttpReply> reply = Ask(HttpHead, FileUrl(commit_, name));
  if (!reply.ok()) {
    // Had the hub answered before, another try might still reach it.
    if (answered_) return reply.status();
    reachable_ = reply.status();
    // huggingface_hub records only the absences that it has asked about.
    notify_(absl::StrCat("Notice: the hub is out of reach, and ", id_, "/",
                         name, " is not cached; taking it as absent"));
    return std::nullopt;
  }
  // The record is for good, so it takes the hub's own word.
  if (!LacksOnlyTheFile(*reply)) return Store(name, *reply);
  WriteRecord(absent, "").IgnoreError();
  return std::nullopt;
}

absl::StatusOr<Path> HubRepo::Fetch(const std::string& name) {
  if (Exists(snapshot() / name)) return snapshot() / name;
  ASSIGN_OR_RETURN(
      const HttpReply reply,
      Annotate(Ask(HttpHead, FileUrl(commit_, name)), name + " is not cached"));
  ASSIGN_OR_RETURN(const std::optional<Path> path, Store(name, reply));
  if (path) return *path;
  return absl::NotFoundError(
      absl::StrCat("the hub lists ", id_, "/", name, ", but does not have it"));
}

absl::StatusOr<std::optional<Path>> HubRepo::Store(const std::string& name,
                                                   const HttpReply& head) {
  if (head.status >= 400 && head.headers.contains("x-linked-etag")) {
    return absl::UnavailableError(
        absl::StrCat(FileUrl(commit_, name),
                     ": the hub's storage answered HTTP ", head.status));
  }
  if (head.status == 404) return std::nullopt;
  if (head.status >= 400) return Refusal(head, commit_);
  ASSIGN_OR_RETURN(const Path blob, FetchBlob(name, head));
  Path link = snapshot() / name;
  RETURN_IF_ERROR(MakeFolders(link.parent_path()));
  std::error_code error;
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()),
                                  link, error);
  if (!ExistsAfterLocking(link))
    return Failure(link.string(), ": ", error.message());
  return link;
}

absl::StatusOr<Path> HubRepo::FetchBlob(const std::string& name,
                                        const HttpReply& head) const {
  const bool linked = head.headers.contains("x-linked-etag");
  std::string etag(
      absl::StripPrefix(head.Header(linked ? "x-linked-etag" : "etag"), "W/"));
  std::erase(etag, '"');
  Download download{.request = {FileUrl(commit_, name), token_, notify_}};
  if (IsHash(etag)) {
    // Small files have Git's hash.
    if (linked && etag.size() == 64) download.sha256 = etag;
  } else if (head.headers.contains("x-repo-commit")) {
    // A mirror may have tags of another kind.
    etag = Sha256::Of(absl::StrCat(commit_, "/", name));
  } else {
    return Failure(download.request.url, ": the hub answered without a file");
  }
  download.path = folder_ / "blobs" / etag;
  ASSIGN_OR_RETURN(const File lock, Lock(etag));
  if (ExistsAfterLocking(download.path)) return download.path;

  for (const char* header : {"content-length", "x-linked-size"}) {
    if (int64_t bytes = 0; absl::SimpleAtoi(head.Header(header), &bytes))
      download.bytes = bytes;
  }
  const std::string what = absl::StrCat("Downloading ", id_, "/", name);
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

}  // namespace traind
