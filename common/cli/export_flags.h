#ifndef COMMON_CLI_EXPORT_FLAGS_H_
#define COMMON_CLI_EXPORT_FLAGS_H_

#include <CLI/CLI.hpp>

#include "common/cli/export_arguments.h"
#include "common/cli/model_flags.h"

namespace traind {

inline void AddExportFlags(CLI::App& command, ExportArguments& to) {
  AddModelFlags(command, to.model);
  command.add_option("--out", to.out, "The folder or the GGUF file to write")
      ->required();
  command
      .add_option("--format", to.format,
                  "Default: gguf with --quantize or for a name that ends in "
                  ".gguf, and otherwise hf")
      ->transform(CLI::IsMember({"hf", "gguf"}, CLI::ignore_case));
  command.add_option("--quantize", to.quantize, "Of a GGUF file's matrices")
      ->transform(CLI::IsMember({"q8_0", "q4_0"}, CLI::ignore_case));
  command
      .add_option("--dtype", to.dtype,
                  "Default: the model's, except that GGUF has fp16 for fp32")
      ->transform(CLI::IsMember({"fp32", "bf16", "fp16", "f32", "f16"},
                                CLI::ignore_case));
  command.add_option("--max-shard-size", to.max_shard_size,
                     "Of each file of a folder. Default: 5GB");
  command.add_option("--context-length", to.context_length,
                     "The most tokens that a GGUF file says it takes. Default: "
                     "the model's");
  command.add_flag("--overwrite", to.overwrite,
                   "Replace the model that is at --out");
}

}  // namespace traind

#endif  // COMMON_CLI_EXPORT_FLAGS_H_
