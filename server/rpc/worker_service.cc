#include "server/rpc/services.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind {
namespace {

class WorkerService : public v1::WorkerService::Service {
 public:
  explicit WorkerService(Scheduler& scheduler) : scheduler_(scheduler) {}

  grpc::Status Register(grpc::ServerContext* context,
                        const v1::RegisterRequest* request,
                        v1::RegisterResponse* response) override {
    return ToGrpc(
        Assign(scheduler_.Register(TokenOf(*context), *request), response));
  }

  grpc::Status Report(grpc::ServerContext* context,
                      const v1::ReportRequest* request,
                      v1::ReportResponse* response) override {
    return ToGrpc(
        Assign(scheduler_.Report(TokenOf(*context), *request), response));
  }

 private:
  Scheduler& scheduler_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerService(Scheduler& scheduler) {
  return std::make_unique<WorkerService>(scheduler);
}

}  // namespace traind
