// doctor: it tries each thing through the daemon, whose own errors name the cure.

#include <sys/utsname.h>

#include <array>
#include <filesystem>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/admin_client.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "shm/cuda/barrier.h"
#include "shm/cuda/device.h"
#include "shm/os/unique_fd.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "shm/vulkan/memory.h"
#include "tensorbroker/cuda.h"

namespace tensorbroker::cli {
namespace {

constexpr char kWarning[] = "warning: ";

struct Finding {
  std::string check;
  absl::StatusOr<std::string> outcome;
};

std::vector<std::string> KindsToTry() {
  std::set<std::string> heaps;
  std::error_code absent;
  for (const auto& node : std::filesystem::directory_iterator("/dev/dma_heap", absent)) {
    heaps.insert("heap:" + node.path().filename().string());
  }
  if (heaps.empty()) heaps.insert("heap:system");
  std::vector<std::string> kinds = {"shm", "udmabuf", "vulkan", "cuda"};
  kinds.insert(kinds.begin() + 2, heaps.begin(), heaps.end());
  return kinds;
}

// Writes through one hold, and reads through another.
absl::Status TryTheCpu(const Client& client, const Tensor& tensor) {
  const uint64_t written = 0x0123456789abcdef;
  uint64_t read = 0;
  TB_RETURN_IF_ERROR(tensor.CopyFrom(&written, sizeof written));
  TB_ASSIGN_OR_RETURN(const std::string ticket, tensor.Share());
  TB_ASSIGN_OR_RETURN(const Tensor same, client.Redeem(ticket));
  TB_RETURN_IF_ERROR(same.CopyTo(&read, sizeof read));
  return read == written ? absl::OkStatus() : absl::DataLossError("two mappings differ");
}

absl::StatusOr<std::string> TryKind(const Client& client, const std::string& kind) {
  TB_ASSIGN_OR_RETURN(const Tensor tensor,
                      client.CreateTensor({.dtype = DType::kUint64}, {.memory = {kind}}));
  TB_RETURN_IF_ERROR(Annotate(TryTheCpu(client, tensor), "it can be allocated, but not mapped"));
  TB_ASSIGN_OR_RETURN(const SharedBuffer buffer, tensor.shared_buffer());
  if (buffer.vulkan() != nullptr) {
    TB_ASSIGN_OR_RETURN(const auto device, vulkan::DescribeDeviceOf(*buffer.vulkan()));
    std::string detail = "allocated, shared and mapped on " + device.name;
    if (!device.software) return detail;
    return kWarning + detail +
           ", which is software; for the GPU, check its driver and the drop-in gpu.conf";
  }
  if (buffer.type() == FdType::kCuda) {
    TB_ASSIGN_OR_RETURN(const CudaPointer pointer, GetCudaPointer(tensor, MapMode::kRead));
    TB_ASSIGN_OR_RETURN(const cuda::Device device, cuda::Device::Open(pointer.device));
    return "allocated, shared and copied on " + device.name();
  }
  if (buffer.type() != FdType::kDmaBuf) return "allocated, shared and mapped";
  const bool fences = UniqueFd(buffer.ExportFence(MapMode::kRead).value_or(-1)).valid();
  return absl::StrFormat("allocated, shared and mapped; %s",
                         fences ? "carries fences" : "fences are waited for, until Linux 6.0");
}

// As a publisher and as a subscriber would.
absl::StatusOr<std::string> TryRegistering(const Client& client) {
  TB_ASSIGN_OR_RETURN(const Tensor tensor,
                      client.CreateTensor({.dtype = DType::kUint64}, {.memory = {"shm"}}));
  TB_RETURN_IF_ERROR(GetCudaPointer(tensor, MapMode::kWrite).status());
  TB_ASSIGN_OR_RETURN(const std::string ticket, tensor.Share());
  TB_ASSIGN_OR_RETURN(const Tensor read_only, client.Redeem(ticket));
  const absl::Status reading = GetCudaPointer(read_only, MapMode::kRead).status();
  return reading.ok() ? "kernels can write it and read it"
                      : kWarning + std::string(reading.message());
}

// The attributes by which the library and the daemon choose what to do, with cuda.h's numbers.
std::string DescribeGpu(const cuda::Device& device) {
  constexpr std::array<std::pair<const char*, int>, 8> kAttributes = {
      {{"integrated", cuda::kAttributeIntegrated},
       {"compute mode", cuda::kAttributeComputeMode},
       {"pageable access", cuda::kAttributePageableAccess},
       {"host page tables", cuda::kAttributeUsesHostPageTables},
       {"virtual memory", cuda::kAttributeVirtualMemory},
       {"descriptors", cuda::kAttributeFileDescriptors},
       {"RDMA", cuda::kAttributeRdma},
       {"read-only register", cuda::kAttributeReadOnlyRegister}}};
  size_t bytes = 0;
  cuda::Api().cuDeviceTotalMem(&bytes, device.handle);
  std::string text = absl::StrFormat("%s, %s", device.name(), FormatBytes(bytes));
  for (const auto& [name, number] : kAttributes) {
    absl::StrAppendFormat(&text, "; %s (%d) = %d", name, number, device.Attribute(number));
  }
  if (device.Attribute(cuda::kAttributeComputeMode) == cuda::kComputeModeShared) return text;
  return kWarning + text + "; without MPS, this compute mode lets no two processes share it";
}

absl::StatusOr<std::string> TryWaitingForKernels() {
  TB_ASSIGN_OR_RETURN(const cuda::Device device, cuda::Device::Open(0));
  TB_ASSIGN_OR_RETURN(const bool free_waits, cuda::FreeWaitsForStreams(device.context));
  if (free_waits) return "by cuMemFree, which waits for every stream here";
  return std::string(kWarning) + "by cuCtxSynchronize, which breaks a graph's capture";
}

// Nothing where there is no GPU, since the row "cuda" has said why.
void ExamineGpus(std::vector<Finding>& findings) {
  const absl::StatusOr<std::vector<cuda::Device>> devices = cuda::Device::List();
  if (!devices.ok()) return;
  findings.push_back({"cuda waits", TryWaitingForKernels()});
  for (const cuda::Device& device : *devices) {
    std::string detail = DescribeGpu(device);
    for (const cuda::Device& other : *devices) {
      int is_peer = 0;
      cuda::Api().cuDeviceCanAccessPeer(&is_peer, other.handle, device.handle);
      if (is_peer != 0) absl::StrAppendFormat(&detail, "; gpu %d is a peer", other.ordinal);
    }
    findings.push_back({absl::StrFormat("gpu %d", device.ordinal), std::move(detail)});
  }
}

absl::StatusOr<std::string> TryHugePages(const Client& client, const AdminClient& admin,
                                         const absl::StatusOr<v1::Stats>& stats) {
  if (!stats.ok()) return Annotate(stats.status(), "not checked");
  const auto size = static_cast<int64_t>(stats->huge_page_size());
  if (size == 0) return absl::UnimplementedError(stats->no_huge_pages());
  TB_ASSIGN_OR_RETURN(
      const Tensor tensor,
      client.CreateTensor({.dtype = DType::kUint8, .shape = {size}}, {.memory = {"shm"}}));
  TB_ASSIGN_OR_RETURN(const SharedBuffer buffer, tensor.shared_buffer());
  TB_ASSIGN_OR_RETURN(const v1::BufferInfo info, admin.GetBuffer(buffer.id()));
  if (info.huge_page_bytes() != 0) return "shm buffers from " + FormatBytes(size) + " get them";
  return absl::ResourceExhaustedError(
      "the kernel gave none in time; memory is fragmented, or "
      "/sys/kernel/mm/transparent_hugepage/shmem_enabled says deny");
}

absl::StatusOr<std::string> TryRestarts(const absl::StatusOr<v1::Stats>& stats) {
  if (!stats.ok()) return Annotate(stats.status(), "not checked");
  if (stats->survives_restart()) return "buffers, names and streams survive one";
  return absl::FailedPreconditionError(
      "the daemon has no descriptor store, and would forget everything; run it from its systemd "
      "unit");
}

void PrintFindings(const std::vector<Finding>& findings, bool json) {
  Table table = {{"CHECK", "RESULT", "DETAIL"}};
  std::vector<std::string> objects;
  for (const auto& [check, outcome] : findings) {
    const std::string detail = outcome.ok() ? *outcome : std::string(outcome.status().message());
    table.push_back({check, outcome.ok() ? "ok" : "no", detail});
    objects.push_back(absl::StrFormat(R"({"check":%s,"ok":%s,"detail":%s})", JsonString(check),
                                      outcome.ok() ? "true" : "false", JsonString(detail)));
  }
  PrintLine(json ? absl::StrFormat(R"({"checks":[%s]})", absl::StrJoin(objects, ","))
                 : FormatTable(table));
}

}  // namespace

absl::Status Doctor(const Context& context, const NoFlags& /*flags*/) {
  utsname system{};
  uname(&system);
  std::vector<Finding> findings = {
      {"kernel", absl::StrFormat("%s %s on %s", system.sysname, system.release, system.machine)}};
  const absl::StatusOr<Client> client = context.Connect();
  if (client.ok()) {
    findings.push_back({"daemon", "it answers"});
    const AdminClient admin(context.runtime_dir, context.timeout);
    const absl::StatusOr<v1::Stats> stats = admin.GetStats();
    findings.push_back({"restart", TryRestarts(stats)});
    findings.push_back({"huge pages", TryHugePages(*client, admin, stats)});
    for (const std::string& kind : KindsToTry()) findings.push_back({kind, TryKind(*client, kind)});
    findings.push_back({"shm in cuda", TryRegistering(*client)});
    ExamineGpus(findings);
  } else {
    findings.push_back({"daemon", client.status()});
  }
  PrintFindings(findings, context.json);
  return client.ok() ? absl::OkStatus()
                     : absl::UnavailableError("the other checks need the daemon");
}

}  // namespace tensorbroker::cli
