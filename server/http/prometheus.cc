#include "server/http/prometheus.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "common/base/version.h"
#include "common/job/step_values.h"
#include "server/access/public_view.h"

namespace traind {
namespace {

using prometheus::Labels;

class Scrape {
 public:
  void Gauge(const std::string& name, const std::string& help, double value,
             const Labels& labels = {}) {
    prometheus::BuildGauge()
        .Name("traind_" + name)
        .Help(help)
        .Register(registry_)
        .Add(labels)
        .Set(value);
  }
  void Counter(const std::string& name, const std::string& help, double value,
               const Labels& labels) {
    prometheus::BuildCounter()
        .Name("traind_" + name)
        .Help(help)
        .Register(registry_)
        .Add(labels)
        .Increment(value);
  }
  std::string Text() const {
    return prometheus::TextSerializer().Serialize(registry_.Collect());
  }

 private:
  prometheus::Registry registry_;
};

Labels With(Labels labels, const std::string& name, const std::string& value) {
  labels[name] = value;
  return labels;
}

void AddStep(const v1::StepMetrics& step, const Labels& labels,
             Scrape& scrape) {
  scrape.Gauge("job_loss", "Of the last step.", step.loss(), labels);
  scrape.Gauge("job_learning_rate", "Of the last step.", step.learning_rate(),
               labels);
  scrape.Gauge("job_grad_norm", "Of the last step, before clipping.",
               step.grad_norm(), labels);
  scrape.Gauge("job_tokens_per_second", "In the last step.",
               TokensPerSecond(step), labels);
  scrape.Gauge("job_share_of_peak",
               "Useful FLOP/s over those of matrix products.",
               step.share_of_peak(), labels);
  scrape.Gauge("job_peak_memory_bytes", "Of rank 0, in this attempt.",
               step.peak_memory_bytes(), labels);
}

absl::Status AddJob(JobStore& store, const JobRecord& record, Scrape& scrape) {
  // Any user may scrape.
  v1::Job job = record.job;
  WithholdPrivateText(job);
  // Prometheus keeps the label `job` for itself.
  const Labels labels = {{"job_id", job.id()}};
  scrape.Gauge("job_info", "A job that has ranks.", 1,
               {{"job_id", job.id()},
                {"name", job.name()},
                {"owner", job.owner()},
                {"state", v1::Job::State_Name(job.state())}});
  scrape.Gauge("job_ranks", "The slots that it has.", job.ranks_size(), labels);
  scrape.Gauge("job_step", "The last completed step.", job.step(), labels);
  scrape.Gauge("job_planned_steps", "0 until they are known.",
               job.total_steps(), labels);
  scrape.Gauge("job_checkpoint_step", "Of the newest checkpoint.",
               job.checkpoint_step(), labels);
  scrape.Gauge("job_eta_seconds", "At the pace of the last steps.",
               job.eta_seconds(), labels);
  scrape.Counter("job_restarts_total",
                 "Attempts that failed and were followed by another.",
                 job.restarts(), labels);
  ASSIGN_OR_RETURN(const auto last, store.SampleMetrics(job.id(), 1));
  for (const v1::StepMetrics& step : last) AddStep(step, labels, scrape);

  ASSIGN_OR_RETURN(const auto evaluated, store.SampleEvaluations(record, 1));
  for (const v1::StepMetrics& step : evaluated) {
    for (const auto& [name, score] : step.eval())
      scrape.Gauge("job_held_out_loss", "At the last evaluation.", score.loss(),
                   With(labels, "set", name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<HttpBody> PrometheusMetrics(const Backend& backend) {
  Scheduler::Snapshot now = backend.scheduler.TakeSnapshot(0);
  Scrape scrape;
  scrape.Gauge("build_info", "The coordinator's version.", 1,
               {{"version", kVersion}});
  scrape.Gauge("slots", "Ranks that may run at once.", now.slots);
  scrape.Gauge("slots_used", "Ranks that have been launched.", now.slots_used);
  scrape.Gauge("jobs_queued", "Jobs that wait for slots or for a restart.",
               now.queued);
  scrape.Gauge("jobs_active", "Jobs that have ranks.", now.active.size());
  for (const v1::Job::State state :
       {v1::Job::QUEUED, v1::Job::PAUSED, v1::Job::SUCCEEDED, v1::Job::FAILED,
        v1::Job::CANCELLED}) {
    scrape.Counter(
        "attempts_ended_total", "By the state that they left their job in.",
        now.attempts_ended[state], {{"state", v1::Job::State_Name(state)}});
  }
  for (const JobRecord& record : now.active)
    RETURN_IF_ERROR(AddJob(backend.store, record, scrape));
  return HttpBody{"text/plain; version=0.0.4; charset=utf-8", scrape.Text()};
}

}  // namespace traind
