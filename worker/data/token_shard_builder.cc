// Builds the shard of .bin/.idx pairs, whose tokens stay where they are.

#include <optional>
#include <vector>

#include "worker/data/formats/indexed_tokens.h"
#include "worker/data/shard.h"
#include "worker/data/shard_builder.h"

namespace traind {
namespace {

struct IndexedPair {
  static absl::StatusOr<IndexedPair> Open(const Path& index, const Path& data) {
    IndexedPair pair;
    ASSIGN_OR_RETURN(pair.index, MappedFile::Open(index));
    ASSIGN_OR_RETURN(pair.data, MappedFile::Open(data));
    ASSIGN_OR_RETURN(
        pair.tokens,
        Annotate(IndexedTokens::Parse(pair.index.bytes(), pair.data.bytes()),
                 index.string()));
    return pair;
  }

  MappedFile index, data;
  IndexedTokens tokens;
};

// Labels are the ids again, and negative where no loss falls.
absl::StatusOr<std::vector<uint32_t>> ApplyLabels(
    const std::vector<int64_t>& ids, const std::vector<int64_t>& labels) {
  if (labels.size() != ids.size())
    return Failure("its labels have another length");
  std::vector<uint32_t> tokens(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= kUntrainedBit) {
      return Failure(ids[i], " is no token's id; is this label data?");
    }
    if (labels[i] >= 0 && labels[i] != ids[i]) {
      return Failure(
          "a label differs from its token; labels must be unshifted");
    }
    tokens[i] = labels[i] < 0 ? ids[i] | kUntrainedBit : ids[i];
  }
  return tokens;
}

}  // namespace

absl::Status BuildFromTokens(const ShardRequest& request, const Path& shard) {
  const std::vector<Path>& files = request.files;
  ASSIGN_OR_RETURN(const IndexedPair pair,
                   IndexedPair::Open(files[0], files[1]));
  const int64_t documents = pair.tokens.documents();
  std::optional<IndexedPair> labels;
  if (files.size() > 2) {
    ASSIGN_OR_RETURN(labels, IndexedPair::Open(files[2], files[3]));
    if (labels->tokens.documents() != documents) {
      return Failure(files[2].string(), " has ", labels->tokens.documents(),
                     " documents, and the tokens have ", documents);
    }
  }
  ASSIGN_OR_RETURN(ShardWriter writer,
                   ShardWriter::Create(shard, /*store_tokens=*/false));
  int64_t unended = 0;
  for (int64_t i = 0; i < documents; ++i) {
    const std::vector<int64_t> ids = pair.tokens.Document(i);
    const absl::StatusOr<std::vector<uint32_t>> tokens =
        labels ? ApplyLabels(ids, labels->tokens.Document(i))
               : ApplyLabels(ids, ids);
    if (!tokens.ok()) {
      return Annotate(tokens.status(),
                      absl::StrCat(files[1].string(), ": document ", i + 1));
    }
    if (ids.empty()) continue;
    unended += ids.back() != request.tokenizer.end_token;
    RETURN_IF_ERROR(writer.Append(*tokens));
    RETURN_IF_ERROR(
        writer.EndDocument({/*file=*/1, static_cast<uint32_t>(i + 1)}));
  }
  ShardNotes notes;
  if (unended > 0) {
    notes.remarks.push_back(
        {{/*file=*/1, 0},
         absl::StrCat("has ", unended, " of ", documents,
                      " documents that do not end in the model's end token, ",
                      request.tokenizer.end_token,
                      "; was it made with another tokenizer?")});
  }
  return writer.Finish(ShardKind::kTokens, notes);
}

}  // namespace traind
