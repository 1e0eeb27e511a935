// Sums a vector across two processes and checks every element. They take a GPU
// each, or share the only one.
#include <cuda_runtime.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define EXPECT(condition)                                     \
  if (!(condition)) {                                         \
    std::fprintf(stderr, "rank %d: %s\n", rank, #condition);  \
    std::exit(1);                                             \
  }

int main() {
  int rank = 0, ends[2];
  EXPECT(pipe(ends) == 0);
  pid_t child = fork();
  EXPECT(child >= 0);
  rank = child == 0;
  close(ends[rank]);

  int gpus;
  EXPECT(cudaGetDeviceCount(&gpus) == cudaSuccess);
  EXPECT(cudaSetDevice(rank % gpus) == cudaSuccess);
  // NCCL refuses two ranks on one GPU, unless it takes them for two machines.
  if (gpus == 1) setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  // The one kind of all-reduce that the quick trial in BUILD.star compiles.
  setenv("NCCL_ALGO", "Ring", 0);
  setenv("NCCL_PROTO", "Simple", 0);

  ncclUniqueId id;
  EXPECT(rank == 1 || (ncclGetUniqueId(&id) == ncclSuccess && write(ends[1], &id, sizeof id) == sizeof id));
  EXPECT(rank == 0 || read(ends[0], &id, sizeof id) == sizeof id);
  ncclComm_t comm;
  EXPECT(ncclCommInitRank(&comm, 2, id, rank) == ncclSuccess);

  std::vector<float> values(1 << 20);
  size_t bytes = values.size() * sizeof(float);
  for (size_t i = 0; i < values.size(); i++) values[i] = i * (rank + 1);
  void* buffer;
  EXPECT(cudaMalloc(&buffer, bytes) == cudaSuccess);
  EXPECT(cudaMemcpy(buffer, values.data(), bytes, cudaMemcpyHostToDevice) == cudaSuccess);
  EXPECT(ncclAllReduce(buffer, buffer, values.size(), ncclFloat, ncclSum, comm, 0) == ncclSuccess);
  EXPECT(cudaMemcpy(values.data(), buffer, bytes, cudaMemcpyDeviceToHost) == cudaSuccess);
  for (size_t i = 0; i < values.size(); i++) EXPECT(values[i] == i * 3);
  EXPECT(ncclCommDestroy(comm) == ncclSuccess);

  int status, version;
  if (rank == 1) return 0;
  EXPECT(wait(&status) == child && status == 0 && ncclGetVersion(&version) == ncclSuccess);
  std::printf("NCCL %d summed %zu values across 2 ranks\n", version, values.size());
}
