// Fakes the hub's data sets on loopback, for tests.
#ifndef WORKER_HUB_FAKE_DATA_HUB_H_
#define WORKER_HUB_FAKE_DATA_HUB_H_

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/hub/fake_hub.h"
#include "worker/hub/json_file.h"

namespace traind {

// Serves one data set, and points the hub's variables at itself while it lives.
// Like the real hub, it lists files in pages, redirects a small file to another
// of its paths, and redirects a large one to a storage server. It also answers
// to the data set's former name, old/name.
class FakeDataHub {
 public:
  using Files = std::map<std::string, std::string>;

  struct Behaviour {
    bool gated = false;
    // Leaves out the call for a revision, and all of a tree but the paths.
    bool sparse = false;
  };

  explicit FakeDataHub(const Path& home, std::string id = "org/set")
      : id_(std::move(id)) {
    setenv("HF_HOME", home.c_str(), 1);
    setenv("HF_ENDPOINT", hub_.url.c_str(), 1);
    setenv("HF_TOKEN", "secret", 1);
    setenv("no_proxy", "*", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HF_HUB_OFFLINE");
  }
  ~FakeDataHub() { unsetenv("HF_HUB_OFFLINE"); }

  // Makes these the files of a branch, and returns the new commit.
  std::string Commit(Files files, const std::string& branch = "main") {
    const std::scoped_lock lock(mutex_);
    std::string commit =
        Sha256::Of(absl::StrCat(commits_.size())).substr(0, 40);
    commits_[commit] = std::move(files);
    branches_[branch] = commit;
    return commit;
  }

  void Behave(Behaviour behaviour) {
    const std::scoped_lock lock(mutex_);
    behaviour_ = behaviour;
  }
  // Refuses that many of the coming requests for a second page.
  void Limit(int requests) { limited_ = requests; }

  int requests() const { return requests_; }
  // Returns the names of the files whose contents were sent.
  std::vector<std::string> sent() const {
    const std::scoped_lock lock(mutex_);
    return sent_;
  }

 private:
  static constexpr int kPageSize = 2;
  static constexpr size_t kLargeBytes = 100;

  static std::string Refuse(int status, std::string_view code) {
    return Reply(status, absl::StrCat("X-Error-Code: ", code, "\r\n"));
  }
  static std::string TargetOf(const std::string& request) {
    const std::vector<std::string> words = absl::StrSplit(request, ' ');
    return words.at(1);
  }

  std::string Answer(const std::string& request) {
    const std::scoped_lock lock(mutex_);
    ++requests_;
    const std::string target = TargetOf(request);
    const std::string renamed =
        absl::StrReplaceAll(target, {{"old/name", id_}});
    if (renamed != target) return Reply(307, "Location: " + renamed + "\r\n");
    const size_t at = target.find("/datasets/" + id_ + "/");
    if (at == std::string::npos) return Refuse(401, "RepoNotFound");
    const std::pair<std::string, std::string> url =
        absl::StrSplit(target.substr(target.find(id_) + id_.size() + 1), '?');
    std::vector<std::string> parts =
        absl::StrSplit(url.first, absl::MaxSplits('/', 2));
    parts.resize(3);
    std::string commit = absl::StrReplaceAll(parts[1], {{"%2F", "/"}});
    if (branches_.contains(commit)) commit = branches_[commit];
    if (parts[0] == "revision" && behaviour_.sparse) return Reply(404, "");
    if (!commits_.contains(commit)) return Refuse(404, "RevisionNotFound");
    if (parts[0] == "revision")
      return Reply(200, "", Json{{"sha", commit}}.dump());
    if (parts[0] == "tree") return Page(commit, url.second);
    if (behaviour_.gated && !absl::StrContains(request, "Bearer secret"))
      return Refuse(401, "GatedRepo");
    return Resolve(request, commit, parts[2], /*redirected=*/at > 0);
  }

  std::string Page(const std::string& commit, const std::string& query) {
    EXPECT_THAT(query, testing::HasSubstr("recursive=true"));
    const size_t cursor = query.find("cursor=");
    const int first =
        cursor == std::string::npos ? 0 : std::stoi(query.substr(cursor + 7));
    if (first > 0 && limited_-- > 0)
      return Reply(429, "RateLimit: \"api\";r=0;t=0\r\n");
    const Files& files = commits_[commit];
    Json page = Json::array({{{"type", "directory"}, {"path", "data"}}});
    auto file = std::next(files.begin(), first);
    for (int i = 0; i < kPageSize && file != files.end(); ++i, ++file) {
      Json& entry = page.emplace_back(Json{{"path", file->first}});
      if (behaviour_.sparse) continue;
      entry.update({{"type", "file"},
                    {"size", file->second.size()},
                    {"oid", Sha256::Of(file->second).substr(0, 40)}});
    }
    const std::string link = absl::StrCat(
        "Link: <", hub_.url, "/api/datasets/", id_, "/tree/", commit,
        "?recursive=true&cursor=", first + kPageSize, ">; rel=\"next\"\r\n");
    return Reply(200, file == files.end() ? "" : link, page.dump());
  }

  std::string Resolve(const std::string& request, const std::string& commit,
                      const std::string& escaped, bool redirected) {
    const std::string name = absl::StrReplaceAll(
        escaped, {{"%20", " "}, {"%23", "#"}, {"%25", "%"}});
    const std::string known = "X-Repo-Commit: " + commit + "\r\n";
    if (!commits_[commit].contains(name))
      return Reply(404, known + "X-Error-Code: EntryNotFound\r\n");
    const std::string& contents = commits_[commit][name];
    const std::string digest = Sha256::Of(contents);
    if (contents.size() >= kLargeBytes) {
      stored_["/" + digest] = {name, contents};
      return Reply(302, absl::StrCat(known, "X-Linked-ETag: \"", digest,
                                     "\"\r\nX-Linked-Size: ", contents.size(),
                                     "\r\nLocation: ", storage_.url, "/",
                                     digest, "\r\n"));
    }
    if (!redirected) {
      return Reply(307, absl::StrCat(known, "Location: /api/resolve-cache",
                                     TargetOf(request), "\r\n"));
    }
    const bool get = request.starts_with("GET");
    if (get) sent_.push_back(name);
    return Reply(
        200,
        absl::StrCat("ETag: \"", digest.substr(0, 40),
                     "\"\r\nContent-Length: ", contents.size(), "\r\n"),
        get ? contents : "");
  }

  std::string AnswerAsStorage(const std::string& request) {
    const std::scoped_lock lock(mutex_);
    EXPECT_FALSE(absl::StrContains(request, "secret"));
    if (!request.starts_with("GET")) return Reply(403, "");
    const auto& [name, contents] = stored_.at(TargetOf(request));
    sent_.push_back(name);
    return Reply(200, "", contents);
  }

  const std::string id_;
  mutable std::mutex mutex_;
  std::map<std::string, Files> commits_;
  std::map<std::string, std::string> branches_;
  std::map<std::string, std::pair<std::string, std::string>> stored_;
  std::vector<std::string> sent_;
  Behaviour behaviour_;
  std::atomic<int> limited_ = 0;
  std::atomic<int> requests_ = 0;
  FakeServer storage_{
      [this](const std::string& r) { return AnswerAsStorage(r); }};
  FakeServer hub_{[this](const std::string& r) { return Answer(r); }};
};

}  // namespace traind

#endif  // WORKER_HUB_FAKE_DATA_HUB_H_
