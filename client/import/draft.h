// Declares the steps by which a recipe becomes a spec. All three trainers build
// on Transformers and PEFT, so they share most of them.
#ifndef CLIENT_IMPORT_DRAFT_H_
#define CLIENT_IMPORT_DRAFT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/import/import_command.h"
#include "client/import/local_files.h"
#include "client/import/recipe.h"
#include "traind/v1/spec.pb.h"

namespace traind::recipes {

struct Draft {
  v1::ModelSpec& model() { return *spec.mutable_model(); }
  v1::DataSpec& data() { return *spec.mutable_data(); }
  v1::TrainerSpec& trainer() { return *spec.mutable_trainer(); }
  v1::ObjectiveSpec& objective() { return *trainer().mutable_objective(); }

  // Returns the path for the spec, which is absolute if the file was found.
  std::string Locate(const std::string& path);
  // Copies each of these keys to the one that the table of foreign keys names.
  void Copy(std::string_view names);
  // Marks each of these keys as one without effect.
  void MarkIdle(std::string_view names, std::string_view why) const;

  const ImportArguments& arguments;
  Recipe& recipe;
  Key top;
  v1::JobSpec spec;
};

void ImportAxolotl(Draft& draft);
void ImportLlamaFactory(Draft& draft);
void ImportTrl(Draft& draft);

// These are in refusals.cc. Each adds an error for every key that asks for
// something other than one of traind's objectives.

void RefuseForAxolotl(Draft& draft);
void RefuseForLlamaFactory(Draft& draft);
void RefuseForTrl(Draft& draft);

// Returns the first of the `methods` that is a word in the name of the recipe's
// file or else of its folder, or nothing.
std::string MethodInName(const Draft& draft, std::string_view methods);

// Reads Axolotl's data sets. The objective must be known.
void ReadAxolotlData(Draft& draft, bool packed);
// Returns true if Axolotl reads the data as a stream, of unknown length.
bool IsStreamed(const Draft& draft);

// These are in model_keys.cc.

// Returns a hub id as it is, and locates a folder.
std::string ModelName(Draft& draft, const std::string& name);
// Reads the model, its revision and its tokenizer. An `adapter` replaces the
// `base`.
void ReadModel(Draft& draft, const Key& base, const Key& adapter);
// Reads the weight of the experts' balancing loss. Without `key`, the loss is
// on only if the trainer has it `by_default` or the model's config asks for it.
void ReadBalancing(Draft& draft, const Key& key, bool by_default);
// Reads the longest example. Without `fallback`, it is the model's.
void ReadLength(Draft& draft, std::string_view names,
                std::optional<int> fallback);

struct LoraKeys {
  bool enabled;
  // The keys of r, alpha and dropout replace these defaults.
  int r;
  std::optional<double> alpha;
  double dropout;
  Key targets;
  // Without `targets`, the default is this, or else PEFT's for the model.
  bool all_linear;
  // The job goes on with an adapter, which has its own settings.
  bool continues = false;
  // The trainer expands "all" itself, to PyTorch's Linear modules. Experts and
  // routers are none.
  bool only_linear_modules = false;
};
// The objective must be known.
void ReadLora(Draft& draft, const LoraKeys& keys);
// Follows ReadLora. `key` has asked for a 4-bit base.
void Quantize(Draft& draft, const Key& key, const Key& type);

// These are in training_keys.cc.

// Reads the examples or the packed rows in a step.
void ReadBatch(Draft& draft, const Key& per_device, int fallback, bool packed);
void ReadOptimizer(Draft& draft, const Key& type);
void ReadPrecision(Draft& draft, bool bf16_by_default);
// Reads the seed, the clipping and the like. The objective must be known.
void ReadCommonKeys(Draft& draft);
void ReadUpload(Draft& draft, bool push);
// Reads `loss_type` as that of DPO, which may make the objective IPO.
void ReadDpoLoss(Draft& draft, const Key& loss_type, const Key& smoothing);

// These are in schedule_keys.cc, and are called in this order, after the data
// is read.

void ReadDuration(Draft& draft, const Key& epochs, double fallback);
void ReadSchedule(Draft& draft, const Key& type, std::string_view fallback);

struct IntervalDefaults {
  // These two are `no`, `steps` or `epoch`.
  std::string_view eval_strategy;
  std::string_view save_strategy;
  double eval_steps;
  // Zero keeps all checkpoints.
  int keep;
};
// Returns the interval of the log, which is Transformers' default for that of
// the evaluations.
double LoggingSteps(const Draft& draft, double fallback);
void ReadIntervals(Draft& draft, const IntervalDefaults& defaults);

// These are in source_keys.cc.

struct Source {
  v1::SourceSpec spec;
  FirstRecord first;
};

// Has the arguments of `load_dataset`, which all three trainers call.
struct DatasetKeys {
  Key path;
  Key subset;
  Key split;
  Key folder;
  Key files;
  Key revision;
  // Is the split if the key is absent.
  std::string default_split = "train";
  bool held_out = false;
  // Stands in for the value of `path`.
  std::string location;
};
// Returns a source for each file or split that the keys name.
std::vector<Source> LocateDataset(Draft& draft, const DatasetKeys& keys);
// Adds the source to the spec, or a placeholder if there is none to train on.
void AddSources(Draft& draft, const std::vector<Source>& train,
                const std::vector<Source>& held_out);
// Counts the records of `data.train`, if all are in local JSON files.
std::optional<int64_t> CountTrainingRecords(Draft& draft);
// Keeps traind from reading the columns that the other trainer passes over.
// It spares those that the source names, and the `others`.
void IgnoreUnreadColumns(Source& source, std::string_view others);
// Reads a share, or a number of examples, to hold out of the training data.
void HoldOut(Draft& draft, const Key& size);
// Sets the template that `key` names, unless it is the model's own.
void ReadTemplate(Draft& draft, const Key& key, const std::string& name,
                  v1::SourceSpec& source);
// Makes the source join a prompt and its answer with nothing between them.
void UseNoTemplate(v1::SourceSpec& source);

}  // namespace traind::recipes

#endif  // CLIENT_IMPORT_DRAFT_H_
