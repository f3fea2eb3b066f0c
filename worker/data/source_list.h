#ifndef WORKER_DATA_SOURCE_LIST_H_
#define WORKER_DATA_SOURCE_LIST_H_

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>
#include "common/base/status.h"
#include "common/job/ancestor.h"
#include "worker/data/source.h"
#include "worker/hub/fetcher.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

struct SourceList {
  void Add(Source source, v1::SeenSource recipe) {
    sources.push_back(std::move(source));
    recipes.push_back(std::move(recipe));
  }

  std::vector<Source> sources;
  // For each, how a later job finds it again.
  std::vector<v1::SeenSource> recipes;
};

// Adds sources to lists, and their held-out parts to `held_out`.
struct SourceOpener {
  using Specs = google::protobuf::RepeatedPtrField<v1::SourceSpec>;

  // Fills in their defaults.
  absl::Status Open(std::string_view key, Specs& specs, SourceList& list) const;
  // Exactly the samples of the history, fitted to `data.max_seq_len`. A name
  // that is taken gets its job's id.
  absl::Status Reopen(const History& history, std::set<std::string> names_taken,
                      SourceList& list) const;

  const v1::DataSpec& data;
  const ModelTokenizer& tokenizer;
  // A token id from this up is an error.
  int64_t vocab_size;
  Fetchers fetchers;
  const Notify& notify;
  SourceList& held_out;
};

}  // namespace traind

#endif  // WORKER_DATA_SOURCE_LIST_H_
