#ifndef WORKER_DATA_SOURCE_LIST_H_
#define WORKER_DATA_SOURCE_LIST_H_

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>
#include "common/base/status.h"
#include "common/job/ancestor.h"
#include "worker/data/earlier_data.h"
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
  // Holds, for each source, what a later job needs to load it again for replay.
  std::vector<v1::SeenSource> recipes;
};

// Loads sources into a list, and adds their held-out parts to `held_out`.
struct SourceOpener {
  using Specs = google::protobuf::RepeatedPtrField<v1::SourceSpec>;

  // Loads the sources of `specs`, and fills in their defaults. `key` names the
  // list in error messages. `objective` says what the records are read as.
  absl::Status Open(std::string_view key, Specs& specs, SourceList& list,
                    ObjectiveType objective = ObjectiveType::kSft) const;
  // Loads exactly the samples that `history` records, fitted to
  // `data.max_seq_len`. A source whose name is taken gets "@" and its job's id
  // appended. Of preferences, it loads the chosen halves. A held-out set that
  // `earlier` cannot find is left out, with a warning.
  absl::Status Reopen(const History& history, std::set<std::string> names_taken,
                      EarlierData& earlier, SourceList& list) const;

  const v1::DataSpec& data;
  const ModelTokenizer& tokenizer;
  // A token id of this or more is an error.
  int64_t vocab_size;
  Fetchers fetchers;
  const Notify& notify;
  SourceList& held_out;
};

}  // namespace traind

#endif  // WORKER_DATA_SOURCE_LIST_H_
