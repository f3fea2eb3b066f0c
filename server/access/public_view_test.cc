#include "server/access/public_view.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "common/base/proto_json.h"
#include "google/protobuf/struct.pb.h"
#include "traind/v1/job_service.pb.h"
#include "traind/v1/store.pb.h"

namespace traind {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;
using ::testing::HasSubstr;
using ::testing::Not;

// Gives each text, at every depth, the value "[FULL NAME OF ITS FIELD]".
void FillTexts(pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    const std::string text = "[" + std::string(field->full_name()) + "]";
    if (field->cpp_type() == Field::CPPTYPE_STRING) {
      field->is_repeated() ? reflection.AddString(&message, field, text)
                           : reflection.SetString(&message, field, text);
    }
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
    pb::Message& inner = field->is_repeated()
                             ? *reflection.AddMessage(&message, field)
                             : *reflection.MutableMessage(&message, field);
    if (auto* object = pb::DynamicCastMessage<pb::Struct>(&inner)) {
      (*object->mutable_fields())[text].set_string_value(text);
    } else if (auto* value = pb::DynamicCastMessage<pb::Value>(&inner)) {
      value->set_string_value(text);
    } else {
      FillTexts(inner);
    }
  }
}

template <typename Message>
std::string PublicPartOfFull() {
  Message message;
  FillTexts(message);
  WithholdPrivateText(message);
  return ToJson(message);
}

TEST(PublicViewTest, WhatCanQuoteDataIsWithheld) {
  const std::string seen =
      PublicPartOfFull<v1::Job>() + PublicPartOfFull<v1::StepMetrics>() +
      PublicPartOfFull<v1::Outline>() + PublicPartOfFull<v1::Interruption>();
  for (const char* name :
       {"Job.message", "Job.last_failure", "Interruption.message",
        "SampleAnswer.", "EvalSpec.sample_prompts", "ModelSpec.add_tokens",
        "Columns.", "Affixes.", "SourceSpec.chat_template_kwargs",
        "TaskSpec.system", "TaskSpec.pattern", "TaskSpec.stop",
        "TaskSpec.ignore"}) {
    EXPECT_THAT(seen, Not(HasSubstr(name)));
  }
  for (const char* name : {"Job.name", "JobSpec.tags", "ModelSpec.config",
                           "SourceSpec.path", "StepMetrics.EvalEntry.key",
                           "Summary.TasksEntry.key", "TaskScore.metric"})
    EXPECT_THAT(seen, HasSubstr(name));
  EXPECT_THAT(seen, HasSubstr(kWithheld));
}

TEST(PublicViewTest, AFieldThatNobodyListedIsPrivate) {
  EXPECT_THAT(PublicPartOfFull<v1::ReadLogsResponse>() +
                  PublicPartOfFull<v1::GetServerResponse>(),
              Not(HasSubstr("[traind.")));
  v1::JobSpec spec;
  spec.GetReflection()->MutableUnknownFields(&spec)->AddLengthDelimited(
      1000, "secret");
  WithholdPrivateText(spec);
  EXPECT_EQ(spec.SerializeAsString(), "");
}

TEST(PublicViewTest, NumbersStayAndAbsentTextStaysAbsent) {
  v1::Job job;
  job.set_owner("a");
  job.set_state(v1::Job::RUNNING);
  job.set_loss(2.5);
  (*job.mutable_summary()->mutable_eval())["set"].set_after(1.5);
  EXPECT_EQ(ToJson(AsSeenBy("b", job)), ToJson(job));
  job.set_message("secret");
  EXPECT_EQ(AsSeenBy("a", job).message(), "secret");
  EXPECT_EQ(AsSeenBy("admin", job).message(), "secret");
  EXPECT_EQ(AsSeenBy("b", job).message(), kWithheld);
}

TEST(PublicViewTest, AStreamTellsOnceOfItsLogLines) {
  EventFilter filter;
  for (int sequence = 1; sequence <= 3; ++sequence) {
    v1::JobEvent event;
    event.set_sequence(sequence);
    event.set_log("secret");
    filter.Apply(event);
    EXPECT_EQ(event.sequence(), sequence);
    EXPECT_EQ(event.has_log(), sequence == 1);
    EXPECT_EQ(event.log(), sequence == 1 ? kLogWithheld : "");
  }
}

}  // namespace
}  // namespace traind
