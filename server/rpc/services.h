// The gRPC handlers: they check the token and hand over. The protos give the
// contracts.
#ifndef SERVER_RPC_SERVICES_H_
#define SERVER_RPC_SERVICES_H_

#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "server/scheduler/scheduler.h"
#include "server/store/job_store.h"
#include "traind/v1/job_service.grpc.pb.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind {

class JobService : public v1::JobService::Service {
 public:
  JobService(std::string token, Scheduler& scheduler, JobStore& store)
      : token_(std::move(token)), scheduler_(scheduler), store_(store) {}

  grpc::Status SubmitJob(grpc::ServerContext* context,
                         const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override;
  grpc::Status GetJob(grpc::ServerContext* context,
                      const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override;
  grpc::Status ListJobs(grpc::ServerContext* context,
                        const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override;
  grpc::Status WatchJob(
      grpc::ServerContext* context, const v1::WatchJobRequest* request,
      grpc::ServerWriter<v1::WatchJobResponse>* writer) override;
  grpc::Status CancelJob(grpc::ServerContext* context,
                         const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override;

 private:
  grpc::Status IfAuthorized(const grpc::ServerContext& context,
                            absl::FunctionRef<absl::Status()> handler) const;

  const std::string token_;
  Scheduler& scheduler_;
  JobStore& store_;
};

class WorkerService : public v1::WorkerService::Service {
 public:
  explicit WorkerService(Scheduler& scheduler) : scheduler_(scheduler) {}

  grpc::Status Register(grpc::ServerContext* context,
                        const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override;
  grpc::Status Report(grpc::ServerContext* context,
                      const v1::ReportRequest* request,
                      v1::ReportResponse* response) override;

 private:
  Scheduler& scheduler_;
};

}  // namespace traind

#endif  // SERVER_RPC_SERVICES_H_
