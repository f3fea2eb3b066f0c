// Decides which objects an s3:// URL stands for. The rules are those for local
// paths, with prefixes in place of folders.
#ifndef WORKER_S3_SELECTION_H_
#define WORKER_S3_SELECTION_H_

#include <map>
#include <string>

#include "common/base/status.h"
#include "common/spec/s3_url.h"
#include "worker/s3/bucket.h"

namespace traind {

// Answers questions about a bucket's objects, as they are now or were once.
class Catalog {
 public:
  virtual ~Catalog() = default;

  // These two work like the methods of S3Bucket, for current versions.
  virtual absl::StatusOr<S3Object> Head(const std::string& key) = 0;
  virtual absl::StatusOr<Names> List(const std::string& prefix, bool deep) = 0;
};

struct S3Selection {
  enum class Kind { kFile, kGlob, kFolder };

  Kind kind = Kind::kFolder;
  // Maps names to objects. A name is relative to the folder, or to the fixed
  // part of the glob. It is empty if the URL stands for nothing.
  std::map<std::string, S3Object> objects;
  // Lists the keys that are left out because no file can have such a name.
  Names unusable;
};

// Selects one object, a .bin/.idx pair, the data below a prefix, or the matches
// of a glob.
absl::StatusOr<S3Selection> SelectData(Catalog& catalog, const S3Url& url);

// Selects the files of a model, an adapter or a tokenizer. Under a prefix that
// a job has uploaded to, those are its result and its manifest.
absl::StatusOr<S3Selection> SelectModel(Catalog& catalog, const S3Url& url);

}  // namespace traind

#endif  // WORKER_S3_SELECTION_H_
