// Says what a reference in a spec or on a command line names.
#ifndef COMMON_SPEC_LOCATION_H_
#define COMMON_SPEC_LOCATION_H_

#include <initializer_list>
#include <string>
#include <string_view>

namespace traind {

// Lists the URL schemes that a spec may use for models and data. Each needs a
// fetcher in worker/hub/fetchers.cc. The list is here because the coordinator
// checks specs and does not link the worker.
inline constexpr std::initializer_list<std::string_view> kUrlSchemes = {"hf",
                                                                        "s3"};

// A parsed reference to a model, a tokenizer, data or an earlier job. Parsing
// looks only at the text. It reads no file, and it cannot fail.
class Location {
 public:
  enum class Kind {
    // The reference starts with a slash.
    kAbsolutePath,
    // The reference is NAME or OWNER/NAME. A relative path can look the same,
    // so a caller that accepts both lets an existing folder win.
    kHubId,
    // The reference is job:ID. The coordinator replaces it with that job's
    // output folder.
    kJob,
    // The reference is server:PATH, which the client does not upload.
    kServerPath,
    // The reference is SCHEME://REST, whether or not traind knows the scheme.
    kUrl,
    // The reference is any other text, which may be empty.
    kRelativePath,
  };

  static Location Parse(std::string_view reference);

  Kind kind() const { return kind_; }
  bool is_absolute_path() const { return kind_ == Kind::kAbsolutePath; }
  bool is_hub_id() const { return kind_ == Kind::kHubId; }
  bool is_job() const { return kind_ == Kind::kJob; }
  bool is_server_path() const { return kind_ == Kind::kServerPath; }
  // Returns true for a URL whose scheme is in kUrlSchemes.
  bool is_supported_url() const;

  // Returns the reference as it was written.
  const std::string& text() const { return text_; }
  // Returns what follows `job:`, `server:` or `SCHEME://`. For the other kinds,
  // it returns the whole reference.
  const std::string& name() const { return name_; }
  // Returns the scheme of a URL, and an empty string for the other kinds.
  const std::string& scheme() const { return scheme_; }

 private:
  Location() = default;

  Kind kind_ = Kind::kRelativePath;
  std::string text_;
  std::string name_;
  std::string scheme_;
};

// Returns true if `name` can name a branch, a tag or a commit on the hub.
bool IsRevision(std::string_view name);

}  // namespace traind

#endif  // COMMON_SPEC_LOCATION_H_
