device: auto
seed: 0
label: first
timeout_s: 100.0
budget_s: 2.5
experiments:
- name: skinny_fp8
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  options: {}
  peers: [cublaslt, cutlass]
  modes: [serial, chained]
  compare: []
  l2_multiple: 3
- name: block_scaled
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  - M: [16, 64]
    N: [4096]
    K: [14336]
  - M: [16]
    N: [6144]
    K: [4096]
  - M: [64]
    N: [4096]
    K: [4096]
  options: {scaling: block}
  variants:
    floor_vector:
    - block_size: [1024]
    floor_bulk:
    - stages: [2, 3, 6]
    tma_wgmma:
    - weights: [row_major, packed]
      in_flight: [auto, 8]
    - weights: [packed]
      schedule: [data_parallel]
      cluster: [1x1, 1x2]
      tile_n: [32, 48, 64, 112]
    - weights: [row_major, packed]
      splits: [2]
      exchange: [cluster]
      tile_n: [64, 96, 128]
    - weights: [packed]
      splits: [3, 4]
      exchange: [cluster]
      tile_n: [112, 128]
      stages: [auto, 4]
    - weights: [packed]
      schedule: [stream_k]
      tile_n: [128]
      cluster: [1x1]
  peers: [cublaslt, deepgemm, cutlass]
  modes: [serial, chained]
  compare: []
  l2_multiple: 3
- name: block_scaled_tall
  operation: gemm_fp8
  shapes:
  - M: [128]
    N: [1024]
    K: [16384]
  - M: [512]
    N: [4608]
    K: [8192]
  - M: [4096]
    N: [4096]
    K: [4096]
  options: {scaling: block}
  variants:
    floor_vector:
    - block_size: [1024]
    floor_bulk:
    - stages: [3]
    tma_wgmma:
    - weights: [row_major, packed]
    - schedule: [data_parallel, stream_k]
      tile_m: [128]
      tile_n: [128, 144, 192]
      cluster: [1x2, 2x1]
    - schedule: [data_parallel]
      tile_m: [256]
      cluster: [1x2, 2x1]
    - splits: [2, 4, 8]
      tile_m: [64]
      tile_n: [64, 128]
      cluster: [1x1]
      exchange: [cluster, workspace]
    - splits: [4, 8]
      tile_m: [64]
      tile_n: [64, 128]
      cluster: [2x1]
  peers: [cublaslt, deepgemm, cutlass]
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: cross_entropy_backward
  operation: cross_entropy_backward
  shapes:
  - B: [8]
    T: [1024]
    V: [50257]
  options: {}
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: cross_entropy
  operation: cross_entropy
  shapes:
  - B: [8]
    T: [1024]
    V: [50257, 50304, 128256]
  options: {dtype: bf16}
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: lora_fp32
  operation: lora
  shapes:
  - M: [128]
    N: [64]
    K: [256]
    R: [32]
  options: {dtype: fp32, layout: nn}
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: lora_decode
  operation: lora
  shapes:
  - M: [16, 64]
    N: [4096]
    K: [4096]
    R: [16]
  - M: [16]
    N: [14336]
    K: [4096]
    R: [16]
  options: {}
  variants:
    naive:
    - block_m: [16]
      block_n: [16]
    separate: [null]
    fused_fma:
    - tile_m: [auto]
    fused_wgmma: [null]
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: lora_rank_64
  operation: lora
  shapes:
  - M: [64]
    N: [4096]
    K: [4096]
    R: [64]
  options: {}
  variants:
    fused_wgmma: [null]
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: lora_large
  operation: lora
  shapes:
  - M: [4096]
    N: [4096]
    K: [4096]
    R: [16]
  options: {}
  variants:
    fused_wgmma:
    - weights: [row_major, packed]
    - tile_m: [128]
      tile_n: [128, 256]
      schedule: [data_parallel]
      cluster: [1x1, 1x2, 2x1]
  modes: [serial]
  compare: []
  l2_multiple: 3
- name: memset
  operation: gemm_fp8
  shapes:
  - M: [64]
    N: [4096]
    K: [14336]
  options: {scaling: block}
  variants:
    tma_wgmma:
    - schedule: [stream_k]
      tile_m: [64]
      tile_n: [128]
      counters: [self_resetting, memset]
  peers: [cublaslt]
  modes: [serial, chained]
  compare: [counters]
  l2_multiple: 3
- name: split_factor
  operation: gemm_fp8
  shapes:
  - M: [64]
    N: [2048]
    K: [16384]
  options: {scaling: block}
  variants:
    tma_wgmma:
    - tile_m: [64]
      tile_n: [128]
      cluster: [1x1]
      schedule: [split_k]
      splits: [1, 2, 3, 4, 6, 8, 12, 16]
      exchange: [cluster, workspace]
      reduction: [deterministic, atomic]
  peers: [cublaslt]
  modes: [serial]
  compare: [exchange, reduction]
  l2_multiple: 3
- name: fp8_output
  operation: gemm_fp8
  shapes:
  - M: [64]
    N: [14336]
    K: [4096]
  options: {w_dtype: e5m2, out_dtype: e4m3}
  variants:
    tma_wgmma:
    - weights: [row_major, packed]
      stages: [auto, 4]
      tile_n: [auto, 128]
  peers: [cublaslt]
  modes: [serial, chained]
  compare: []
  l2_multiple: 3
