// Stands in for libcuda, so that the host's side of a launch can run without a card. It runs no
// kernel. Whatever it does not define succeeds and does nothing.
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>
#include <utility>
#include <vector>

static thread_local std::vector<CUcontext> contexts;
static thread_local CUstreamCaptureMode capture_mode;
static intptr_t handles = 100;

// The graph that was captured last: a chain of launches and events.
struct Edge {
  CUgraphNode from, to;
  CUgraphEdgeData data;
};
static std::vector<Edge> edges;
static CUgraphNode last_node;
static bool is_capturing;

static CUresult capture_node(bool may_start_early) {
  if (!is_capturing) return CUDA_SUCCESS;
  Edge edge{last_node, (CUgraphNode)++handles, {}};
  if (may_start_early) edge.data.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  if (last_node) edges.push_back(edge);
  last_node = edge.to;
  return CUDA_SUCCESS;
}

template <typename To, typename From>
static CUresult give(To* to, From value) {
  *to = (To)value;
  return CUDA_SUCCESS;
}

extern "C" {
// What tests set and read.
int64_t captured_stream = -1, capture_id = 1, launches, last_stream, last_context, last_attributes,
        last_arguments, allocations, modules, waits, full_edges, programmatic_edges;

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  void* const self = dlopen("libcuda.so.1", RTLD_NOW);
  for (const char* version : {"_v3", "_v2", ""}) {
    if ((*function = dlsym(self, (name + std::string(version)).c_str()))) break;
  }
  return status ? give(status, *function == nullptr) : CUDA_SUCCESS;
}
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused"); }
CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuDeviceGetCount(int* count) { return give(count, 3); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
CUresult cuDeviceGetName(char* name, int, CUdevice device) {
  strcpy(name, device == 1 ? "Another card" : "NVIDIA H100 80GB HBM3");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  memset(uuid, device, sizeof *uuid);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? 9
                     : which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE                     ? 50 << 20
                     : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 132
                     : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227 << 10
                     : which == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR    ? 2048
                                                                                      : 0);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, intptr_t{10} + device);
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = contexts.back();
  return contexts.pop_back(), CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() { return ++waits, CUDA_SUCCESS; }
CUresult cuCtxSynchronize_v2(CUcontext) { return cuCtxSynchronize(); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, ++handles); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, (int64_t)stream == captured_stream);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (captured_stream >= 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return ++allocations, give(address, ++handles << 32);
}
CUresult cuMemFree(CUdeviceptr) { return --allocations, CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return ++modules, give(module, ++handles);
}
CUresult cuModuleUnload(CUmodule) { return --modules, CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
  return give(value, 1024 * (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
}
CUresult cuFuncGetParamInfo(CUfunction, size_t, size_t*, size_t*) {
  return CUDA_ERROR_INVALID_VALUE;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 2);
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 2); }
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) {
  return edges.clear(), last_node = nullptr, give(&is_capturing, true);
}
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) {
  return is_capturing = false, give(graph, ++handles);
}
CUresult cuStreamGetCaptureInfo(CUstream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph*,
                                const CUgraphNode** nodes, const CUgraphEdgeData** data,
                                size_t* count) {
  static const CUgraphEdgeData full{};
  return give(id, capture_id), give(nodes, &last_node), give(data, &full),
         give(count, last_node != nullptr), give(status, 1);
}
static std::vector<std::pair<CUhostFn, void*>> user_objects;
CUresult cuUserObjectCreate(CUuserObject*, void* data, CUhostFn destroy, unsigned, unsigned) {
  return user_objects.push_back({destroy, data}), CUDA_SUCCESS;
}
void destroy_graphs() {
  for (const auto [destroy, data] : std::exchange(user_objects, {})) destroy(data);
}
CUresult cuEventRecordWithFlags(CUevent, CUstream, unsigned) { return capture_node(false); }
CUresult cuGraphGetEdges(CUgraph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
                         size_t* count) {
  for (size_t i = 0; from && i < *count; ++i) {
    from[i] = edges[i].from, to[i] = edges[i].to, data[i] = edges[i].data;
  }
  return give(count, edges.size());
}
CUresult cuGraphRemoveDependencies(CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* data, size_t) {
  for (auto edge = edges.begin(); edge != edges.end(); ++edge) {
    if (edge->from == *from && edge->to == *to && edge->data.type == data->type) {
      return edges.erase(edge), CUDA_SUCCESS;
    }
  }
  return CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* data, size_t) {
  return edges.push_back({*from, *to, *data}), CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec*, CUgraph, unsigned long long) {
  full_edges = programmatic_edges = 0;
  for (const Edge& edge : edges) ++(edge.data.type ? programmatic_edges : full_edges);
  return CUDA_SUCCESS;
}
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  memset(map, 0, sizeof *map);
  memcpy(map->opaque + 1, sizes, rank * sizeof *sizes);
  map->opaque[4] = strides[0], map->opaque[5] = box[1];
  return give(map->opaque, address);
}
CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return (uintptr_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : give(map->opaque, address);
}
CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig* config) {
  return give(count, 120 / config->attrs[0].value.clusterDim.x);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void** arguments, void**) {
  last_arguments = (int64_t)arguments;
  ++launches, last_stream = (int64_t)config->hStream, last_attributes = config->numAttrs;
  last_context = contexts.empty() ? 0 : (int64_t)contexts.back();
  return capture_node(config->numAttrs &&
                      config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
}
}
