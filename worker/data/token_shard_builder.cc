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

// Counts the documents, and those that lack the model's end token.
struct Endings {
  int64_t documents = 0, unended = 0;
  // Is the first .bin file that has one of the latter.
  int32_t file = 0;
};

// `first` is the place of the pair's .idx among the request's files, and
// `first_label` is that of its labels.
absl::Status AddPair(const ShardRequest& request, int32_t first,
                     std::optional<int32_t> first_label, ShardWriter& writer,
                     Endings& endings) {
  const std::vector<Path>& files = request.files;
  const int32_t bin = first + 1;
  ASSIGN_OR_RETURN(const IndexedPair pair,
                   IndexedPair::Open(files[first], files[bin]));
  const int64_t documents = pair.tokens.documents();
  std::optional<IndexedPair> labels;
  if (first_label) {
    const Path& index = files[*first_label];
    ASSIGN_OR_RETURN(labels, IndexedPair::Open(index, files[*first_label + 1]));
    if (labels->tokens.documents() != documents) {
      return Failure(index.string(), " has ", labels->tokens.documents(),
                     " documents, and the tokens in ", files[bin].string(),
                     " have ", documents);
    }
  }
  endings.documents += documents;
  for (int64_t i = 0; i < documents; ++i) {
    const std::vector<int64_t> ids = pair.tokens.Document(i);
    const absl::StatusOr<std::vector<uint32_t>> tokens =
        labels ? ApplyLabels(ids, labels->tokens.Document(i))
               : ApplyLabels(ids, ids);
    if (!tokens.ok()) {
      return Annotate(tokens.status(),
                      absl::StrCat(files[bin].string(), ": document ", i + 1));
    }
    if (ids.empty()) continue;
    if (ids.back() != request.tokenizer.end_token && endings.unended++ == 0)
      endings.file = bin;
    RETURN_IF_ERROR(writer.Append(*tokens));
    RETURN_IF_ERROR(writer.EndDocument({bin, static_cast<uint32_t>(i + 1)}));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status BuildFromTokens(const ShardRequest& request, const Path& shard) {
  const bool labelled = !request.source.labels().empty();
  const int32_t token_files = std::ssize(request.files) / (labelled ? 2 : 1);
  ASSIGN_OR_RETURN(ShardWriter writer,
                   ShardWriter::Create(shard, /*store_tokens=*/false));
  Endings endings;
  for (int32_t first = 0; first < token_files; first += 2) {
    RETURN_IF_ERROR(
        AddPair(request, first,
                labelled ? std::optional(token_files + first) : std::nullopt,
                writer, endings));
  }
  ShardNotes notes;
  if (endings.unended > 0) {
    notes.remarks.push_back(
        {{endings.file, 0},
         absl::StrCat(token_files > 2 ? "and the other pairs have " : "has ",
                      endings.unended, " of ", endings.documents,
                      " documents that do not end in the model's end token, ",
                      request.tokenizer.end_token,
                      "; was it made with another tokenizer?")});
  }
  return writer.Finish(ShardKind::kTokens, notes);
}

}  // namespace traind
