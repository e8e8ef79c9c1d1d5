// The CPU executor's emulation of kernels/include/ptx/cluster.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

int cluster_rank();
void cluster_arrive();
void cluster_wait();
void mbarrier_arrive_in_block(uint64_t* barrier, int rank);
void send_to_block(float4* destination, float4 value, uint64_t* barrier, int rank);

}  // namespace ptx
