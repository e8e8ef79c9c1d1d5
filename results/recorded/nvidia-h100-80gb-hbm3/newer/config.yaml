device: auto
seed: 0
label: first
timeout_s: 60.0
budget_s: 2.0
experiments:
- name: skinny_fp8
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  options: {}
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    cutlass: [null]
  modes: [serial, chained, activated]
  cache: resident
  compare: []
  l2_multiple: 3
- name: skinny_fp8_cold
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  options: {}
  variants:
    tma_wgmma: [null]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    cutlass: [null]
  modes: [serial, chained]
  cache: cold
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
      cache_hint: [evict_first, none]
    floor_bulk:
    - stages: [2, 3, 6]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - weights: [row_major, packed]
      in_flight: [auto, 3, 6]
    - weights: [row_major, packed]
      schedule: [data_parallel]
      cluster: [1x1, 1x2]
      tile_n: [32, 64, 112, 128]
    - weights: [row_major, packed]
      splits: [2]
      exchange: [cluster]
      tile_n: [64, 96, 128]
    - weights: [row_major, packed]
      splits: [2]
      exchange: [cluster]
      tile_n: [64]
      in_flight: [6]
      head_start: [3]
      stages: [auto, 6, 7]
    - weights: [row_major, packed]
      splits: [3]
      exchange: [cluster]
      tile_n: [112, 128]
      in_flight: [auto, 3]
    - weights: [row_major, packed]
      schedule: [stream_k]
      tile_n: [128]
      cluster: [1x1]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial, chained]
  cache: resident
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
      cache_hint: [evict_first, none]
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - weights: [row_major, packed]
      cache_hint: [auto, none]
    - schedule: [data_parallel]
      tile_m: [128]
      tile_n: [128, 144, 192]
      cluster: [1x1, 1x2, 2x1]
    - weights: [row_major, packed]
      schedule: [data_parallel]
      tile_m: [256]
      cluster: [1x2, 2x1]
    - schedule: [stream_k]
      tile_m: [128]
      tile_n: [128]
    - weights: [row_major, packed]
      splits: [5, 6, 8]
      tile_m: [128]
      tile_n: [64, 96]
      exchange: [cluster]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial]
  cache: cold
  compare: []
  l2_multiple: 3
- name: tensor_scaled
  operation: gemm_fp8
  shapes:
  - M: [16, 64]
    N: [4096]
    K: [14336]
  - M: [16]
    N: [6144]
    K: [4096]
  - M: [64]
    N: [4096]
    K: [4096]
  options: {}
  variants:
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    floor_bulk:
    - stages: [2, 3, 6]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - weights: [row_major, packed]
      in_flight: [auto, 3, 6]
    - weights: [row_major, packed]
      schedule: [data_parallel]
      cluster: [1x1, 1x2]
      tile_n: [32, 64, 112, 128]
    - weights: [row_major, packed]
      splits: [2]
      exchange: [cluster]
      tile_n: [64, 96, 128]
    - weights: [row_major, packed]
      splits: [2]
      exchange: [cluster]
      tile_n: [64]
      in_flight: [6]
      head_start: [3]
      stages: [auto, 6, 7]
    - weights: [row_major, packed]
      splits: [3]
      exchange: [cluster]
      tile_n: [112, 128]
      in_flight: [auto, 3]
    - weights: [row_major, packed]
      schedule: [stream_k]
      tile_n: [128]
      cluster: [1x1]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial, chained]
  cache: resident
  compare: []
  l2_multiple: 3
- name: tensor_scaled_tall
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
  options: {}
  variants:
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - weights: [row_major, packed]
      cache_hint: [auto, none]
    - schedule: [data_parallel]
      tile_m: [128]
      tile_n: [128, 144, 192]
      cluster: [1x1, 1x2, 2x1]
    - weights: [row_major, packed]
      schedule: [data_parallel]
      tile_m: [256]
      cluster: [1x2, 2x1]
    - schedule: [stream_k]
      tile_m: [128]
      tile_n: [128]
    - weights: [row_major, packed]
      splits: [5, 6, 8]
      tile_m: [128]
      tile_n: [64, 96]
      exchange: [cluster]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial]
  cache: cold
  compare: []
  l2_multiple: 3
- name: transformer
  operation: gemm
  shapes:
  - transformer: {batch: 8, sequence: 512, heads: 16, head_size: 64}
  options: {}
  variants:
    tma_wgmma: [null]
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  l2_multiple: 3
- name: old_ids
  operation: gemm
  shapes:
  - M: [4096]
    N: [1024]
    K: [1024]
    batch: [1]
  options: {}
  variants:
    tma_wgmma: [null]
  kernels: {}
  callables: {}
  peers:
    cublas: [null]
    cublas_old_ids: [null]
  modes: [serial]
  cache: cold
  compare: [id]
  l2_multiple: 3
- name: searched
  operation: gemm
  shapes:
  - M: [4096]
    N: [4096]
    K: [1024]
    batch: [1]
  options: {}
  variants:
    tma_wgmma: [null]
  kernels: {}
  callables: {}
  peers:
    cublas: [null]
    cublaslt: [null]
    cublaslt_search: [null]
  modes: [serial]
  cache: cold
  compare: []
  l2_multiple: 3
