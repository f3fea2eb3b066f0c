// Writes the README.md that the hub shows for a model.
#ifndef WORKER_EXPORT_MODEL_CARD_H_
#define WORKER_EXPORT_MODEL_CARD_H_

#include <string>
#include <string_view>

#include "traind/v1/checkpoint.pb.h"

namespace traind {

inline constexpr char kModelCardFile[] = "README.md";

// Says what a card describes, beyond what the job recorded.
struct CardSubject {
  // Is `transformers`, `peft` or `gguf`.
  std::string library = "transformers";
  // Default: the job's name.
  std::string title;
  // Names the type of the weights for people, such as `Q8_0`. It may be empty.
  std::string weight_type;
  // Is true if an adapter has been merged into the weights.
  bool merged = false;
  // Is the card of the folder that is converted, if traind wrote it. It stands
  // in for a manifest.
  std::string earlier_card;
};

// Returns a card with the base, the data, the settings and the results. It is
// meant to be published, so it has no folder of this machine, and no text of
// the data. For a model that traind did not train, the manifest has no more
// than `spec.model`. An empty summary stands for a job that has not finished.
std::string ModelCard(const v1::Manifest& manifest, const v1::Summary& summary,
                      const CardSubject& subject);
std::string ModelCard(const v1::Manifest& manifest, const v1::Summary& summary,
                      bool is_adapter);

// A card ends with a comment that holds its digest. These return true if a text
// has that comment, and if nobody has edited it since.
bool IsTraindCard(std::string_view text);
bool IsUneditedCard(std::string_view text);

// Returns only the last name of a path, and any other reference as it is.
std::string PublicName(std::string_view reference);

}  // namespace traind

#endif  // WORKER_EXPORT_MODEL_CARD_H_
