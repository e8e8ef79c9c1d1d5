device: auto
seed: 0
label: first
timeout_s: 60.0
budget_s: 4.0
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
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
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
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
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
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.5
- name: fast_accumulation
  operation: gemm_fp8
  shapes:
  - M: [512]
    N: [4608]
    K: [8192]
  - M: [4096]
    N: [4096]
    K: [4096]
  options: {}
  variants:
    tma_wgmma:
    - accumulation: [fast]
    - accumulation: [fast]
      schedule: [data_parallel]
      tile_m: [128]
      tile_n: [144, 160, 192, 256]
      cluster: [1x1, 1x2, 2x1]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    cutlass: [null]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 3.0
- name: many_rows
  operation: gemm_fp8
  shapes:
  - M: [1500]
    N: [8192]
    K: [4096]
  - M: [3000]
    N: [5120]
    K: [5120]
  - M: [8192]
    N: [4096]
    K: [7168]
  options: {}
  variants:
    tma_wgmma:
    - accumulation: [fast]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    cutlass: [null]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.5
- name: many_rows_block_scaled
  operation: gemm_fp8
  shapes:
  - M: [1500]
    N: [8192]
    K: [4096]
  - M: [3000]
    N: [5120]
    K: [5120]
  - M: [8192]
    N: [4096]
    K: [7168]
  options: {scaling: block}
  variants:
    tma_wgmma:
    - stages: [auto]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.5
- name: any_width
  operation: gemm_fp8
  shapes:
  - M: [16]
    N: [5120]
    K: [13653]
  - M: [16]
    N: [5120]
    K: [13664]
  - M: [16]
    N: [13653]
    K: [5120]
  - M: [16]
    N: [13664]
    K: [5120]
  options: {}
  variants:
    tma_wgmma:
    - weights: [row_major, packed]
  kernels: {}
  callables: {}
  peers: {}
  modes: [serial]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.4
- name: skinny_bf16
  operation: gemm
  shapes:
  - M: [16]
    N: [14336]
    K: [4096]
    batch: [1]
  - M: [64]
    N: [4096]
    K: [14336]
    batch: [1]
  - M: [16]
    N: [6144]
    K: [4096]
    batch: [1]
  options: {dtype: bf16}
  variants:
    tma_wgmma:
    - weights: [row_major, packed]
      in_flight: [auto, 6]
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.5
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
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
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
- name: sustained
  operation: gemm
  shapes:
  - M: [4096]
    N: [4096]
    K: [1024]
    batch: [1]
  options: {}
  variants:
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - stages: [auto]
  kernels: {}
  callables: {}
  peers:
    cublas: [null]
    cublaslt: [null]
  modes: [sustained]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 3.0
- name: cross_entropy_backward
  operation: cross_entropy_backward
  shapes:
  - B: [8]
    T: [1024]
    V: [50257]
  options: {}
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
- name: cross_entropy
  operation: cross_entropy
  shapes:
  - B: [8]
    T: [1024]
    V: [50257, 50304, 128256]
  options: {dtype: bf16}
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
- name: lora_fp32
  operation: lora
  shapes:
  - M: [128]
    N: [64]
    K: [256]
    R: [32]
  options: {dtype: fp32, layout: nn}
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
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
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial, chained]
  cache: resident
  compare: [counters]
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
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
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial]
  cache: resident
  compare: [exchange, reduction]
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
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
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 1.2
- name: llama_3_8b
  operation: mlp_fp8
  shapes:
  - M: [16, 32, 64]
    H: [4096]
    I: [14336]
    scaling: tensor
  - M: [16, 32, 64]
    H: [4096]
    I: [14336]
    scaling: block
  options: {}
  variants:
    separate: [null]
    chain: [null]
    fused_chain: [null]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
- name: untuned
  operation: mlp_fp8
  shapes:
  - M: [16, 64]
    H: [3584]
    I: [18944]
  - M: [16, 64]
    H: [8192]
    I: [28672]
  - M: [16, 64]
    H: [5120]
    I: [13824]
  options: {}
  variants:
    chain:
    - weights: [row_major, packed]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
- name: skinny_w4
  operation: gemm_w4
  shapes:
  - M: [1, 16, 32, 64]
    N: [14336]
    K: [4096]
  - M: [1, 16, 32, 64]
    N: [4096]
    K: [14336]
  options: {}
  variants:
    mma_sync: [null]
    tma_wgmma: [null]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
- name: fp8_for_scale
  operation: gemm_fp8
  shapes:
  - M: [1, 16, 32, 64]
    N: [14336]
    K: [4096]
  - M: [1, 16, 32, 64]
    N: [4096]
    K: [14336]
  options: {}
  variants:
    tma_wgmma:
    - weights: [packed]
  kernels: {}
  callables: {}
  peers: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.5
- name: untuned_w4
  operation: gemm_w4
  shapes:
  - M: [4, 48]
    N: [4608]
    K: [3584]
  - M: [8, 128]
    N: [3584]
    K: [3584]
  - M: [2, 96]
    N: [37888]
    K: [3584]
  - M: [24, 256]
    N: [3584]
    K: [18944]
  - M: [1, 160]
    N: [10240]
    K: [8192]
  - M: [12, 64]
    N: [8192]
    K: [8192]
  - M: [16, 256]
    N: [57344]
    K: [8192]
  - M: [32, 192]
    N: [8192]
    K: [28672]
  options: {}
  variants:
    tma_wgmma:
    - stages: [auto]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 1.0
- name: quantise
  operation: quantise_fp8
  shapes:
  - M: [16, 8192]
    K: [4096]
    scaling: tensor
  - M: [16, 8192]
    K: [4096, 14336]
    scaling: row
  - M: [16, 8192]
    K: [4096]
    scaling: block
  - M: [14336]
    K: [4096]
    operand: w
    scaling: block
  options: {}
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.8
- name: linear_cross_entropy
  operation: linear_cross_entropy
  shapes:
  - T: [8192]
    H: [768]
    V: [50257]
  - T: [8192]
    H: [4096]
    V: [128256]
  options: {}
  variants:
    chunked:
    - chunk_tokens: [0, 1024, 4096]
    whole: [null]
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 8.0
- name: model_layers
  operation: gemm_fp8
  shapes:
  - M: [1, 24, 96, 384]
    N: [10240]
    K: [8192]
  - M: [4, 48, 192, 768]
    N: [8192]
    K: [28672]
  - M: [8, 40, 160, 1024]
    N: [18944]
    K: [3584]
  - M: [12, 56, 256, 640]
    N: [3584]
    K: [18944]
  - M: [4, 32, 128, 512]
    N: [5120]
    K: [5120]
  - M: [8, 64, 320, 1024]
    N: [2112]
    K: [7168]
  - M: [2, 20, 80, 448]
    N: [24576]
    K: [1536]
  - M: [16, 72, 224, 896]
    N: [7168]
    K: [2048]
  options: {scaling: block}
  variants:
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - schedule: [auto]
    - schedule: [data_parallel]
      cluster: [1x1, 1x2, 2x1]
      tile_n: [auto, 128]
    - schedule: [data_parallel]
      tile_m: [64, 128, 256]
      cluster: [1x1]
    - schedule: [data_parallel]
      tile_n: [64, 96, 160]
      cluster: [1x1]
    - schedule: [stream_k]
      stream_waves: [0, 1]
      tile_n: [auto, 128]
    - schedule: [split_k]
      splits: [2, 3, 4, 6]
      tile_n: [auto, 64, 128]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
    cutlass: [null]
  modes: [serial]
  cache: resident
  compare: [schedule]
  breakdown: false
  l2_multiple: 3
  budget_s: 1.0
- name: waves
  operation: gemm_fp8
  shapes:
  - M: [512]
    N: [2048, 3072, 4096, 4352, 5120, 6656, 8448, 8704, 10240, 12544, 12800]
    K: [8192]
  options: {scaling: block}
  variants:
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [data_parallel]
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [split_k]
      splits: [2, 3, 4]
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [stream_k]
      stream_waves: [0, 1]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial]
  cache: cold
  compare: [schedule]
  breakdown: false
  l2_multiple: 3
  budget_s: 0.6
- name: no_residual
  operation: mlp_fp8
  shapes:
  - M: [16, 64]
    H: [4096]
    I: [14336]
    scaling: tensor
  - M: [1, 16, 64]
    H: [4096]
    I: [14336]
    scaling: block
  options: {has_residual: false}
  variants:
    chain:
    - weights: [row_major, packed]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 4.0
- name: row_scales
  operation: gemm_fp8
  shapes:
  - M: [1, 16, 64]
    N: [1024, 4096]
    K: [4096]
  options: {scaling: row}
  variants:
    tma_wgmma:
    - stages: [auto, 6]
      head_start: [auto, 8]
    - splits: [2, 4, 6, 8]
      exchange: [cluster]
      tile_n: [32, 64, 96]
      stages: [auto, 6]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 1.5
- name: layer_fp8
  operation: decoder_layer
  shapes:
  - B: [1, 16, 64]
    S: [512]
    H: [4096]
    I: [14336]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16]
    S: [2048]
    H: [4096]
    I: [14336]
    Hq: [32]
    Hkv: [8]
    D: [128]
  options: {}
  variants:
    fp8_chain: [null]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
    deepgemm: [null]
  modes: [chained]
  cache: resident
  compare: []
  breakdown: true
  l2_multiple: 3
  budget_s: 1.0
- name: layer_w4
  operation: decoder_layer
  shapes:
  - B: [1, 16, 64]
    S: [512]
    H: [4096]
    I: [14336]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16]
    S: [2048]
    H: [4096]
    I: [14336]
    Hq: [32]
    Hkv: [8]
    D: [128]
  options: {format: w4}
  variants:
    w4_chain: [null]
  kernels: {}
  callables: {}
  peers:
    humming: [null]
  modes: [chained]
  cache: resident
  compare: []
  breakdown: true
  l2_multiple: 3
  budget_s: 1.0
- name: attention_bf16
  operation: paged_attention
  shapes:
  - B: [1]
    S: [512, 8192]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16, 64]
    S: [512, 2048]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16]
    S: [2048]
    Hq: [32]
    Hkv: [8]
    D: [128]
    lengths: ragged
  options: {}
  variants:
    split_tokens: [null]
    single_launch: [null]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
- name: attention_e4m3
  operation: paged_attention
  shapes:
  - B: [1]
    S: [512, 8192]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16, 64]
    S: [512, 2048]
    Hq: [32]
    Hkv: [8]
    D: [128]
  - B: [16]
    S: [2048]
    Hq: [32]
    Hkv: [8]
    D: [128]
    lengths: ragged
  options: {cache_dtype: e4m3}
  variants:
    split_tokens: [null]
    single_launch: [null]
  kernels: {}
  callables: {}
  modes: [serial, chained]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
- name: attention_untuned
  operation: paged_attention
  shapes:
  - B: [7]
    S: [1500]
    Hq: [28]
    Hkv: [4]
    D: [128]
  - B: [100]
    S: [200]
    Hq: [14]
    Hkv: [2]
    D: [64]
  - B: [4]
    S: [4000]
    Hq: [64]
    Hkv: [4]
    D: [128]
  - B: [24]
    S: [1000]
    Hq: [32]
    Hkv: [8]
    D: [64]
  - B: [2]
    S: [20000]
    Hq: [8]
    Hkv: [1]
    D: [128]
  - B: [32]
    S: [700]
    Hq: [32]
    Hkv: [32]
    D: [128]
  - B: [8]
    S: [3000]
    Hq: [16]
    Hkv: [8]
    D: [256]
  options: {}
  variants:
    single_launch:
    - warps: [auto]
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 2.0
- name: any_rows
  operation: gemm_fp8
  shapes:
  - M: [1525]
    N: [6144]
    K: [4096]
  - M: [852]
    N: [4096]
    K: [14336]
  - M: [2473]
    N: [10240]
    K: [8192]
  - M: [1163]
    N: [8192]
    K: [8192]
  - M: [720]
    N: [18944]
    K: [3584]
  - M: [2359]
    N: [3584]
    K: [18944]
  - M: [1616]
    N: [5120]
    K: [5120]
  - M: [1683]
    N: [7168]
    K: [2048]
  - M: [2859]
    N: [3072]
    K: [9216]
  - M: [403]
    N: [27648]
    K: [5120]
  - M: [1493]
    N: [4096]
    K: [4096]
  - M: [1439]
    N: [2112]
    K: [7168]
  - M: [1167]
    N: [24576]
    K: [1536]
  - M: [1107]
    N: [5120]
    K: [13824]
  - M: [2581]
    N: [8192]
    K: [3072]
  - M: [207]
    N: [14336]
    K: [4096]
  options: {}
  variants:
    tma_wgmma:
    - accumulation: [fp32]
    floor_bulk:
    - stages: [3]
    floor_vector:
    - block_size: [1024]
  kernels: {}
  callables: {}
  peers:
    cublaslt:
    - accumulation: [fp32]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.8
- name: any_rows_fast
  operation: gemm_fp8
  shapes:
  - M: [1525]
    N: [6144]
    K: [4096]
  - M: [852]
    N: [4096]
    K: [14336]
  - M: [2473]
    N: [10240]
    K: [8192]
  - M: [1163]
    N: [8192]
    K: [8192]
  - M: [720]
    N: [18944]
    K: [3584]
  - M: [2359]
    N: [3584]
    K: [18944]
  - M: [1616]
    N: [5120]
    K: [5120]
  - M: [1683]
    N: [7168]
    K: [2048]
  - M: [2859]
    N: [3072]
    K: [9216]
  - M: [403]
    N: [27648]
    K: [5120]
  - M: [1493]
    N: [4096]
    K: [4096]
  - M: [1439]
    N: [2112]
    K: [7168]
  - M: [1167]
    N: [24576]
    K: [1536]
  - M: [1107]
    N: [5120]
    K: [13824]
  - M: [2581]
    N: [8192]
    K: [3072]
  - M: [207]
    N: [14336]
    K: [4096]
  options: {}
  variants:
    tma_wgmma:
    - accumulation: [fast]
    floor_bulk:
    - stages: [3]
    floor_vector:
    - block_size: [1024]
  kernels: {}
  callables: {}
  peers:
    cublaslt:
    - accumulation: [fast]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.8
- name: any_rows_block_scaled
  operation: gemm_fp8
  shapes:
  - M: [1525]
    N: [6144]
    K: [4096]
  - M: [852]
    N: [4096]
    K: [14336]
  - M: [2473]
    N: [10240]
    K: [8192]
  - M: [1163]
    N: [8192]
    K: [8192]
  - M: [720]
    N: [18944]
    K: [3584]
  - M: [2359]
    N: [3584]
    K: [18944]
  - M: [1616]
    N: [5120]
    K: [5120]
  - M: [1683]
    N: [7168]
    K: [2048]
  - M: [2859]
    N: [3072]
    K: [9216]
  - M: [403]
    N: [27648]
    K: [5120]
  - M: [1493]
    N: [4096]
    K: [4096]
  - M: [1439]
    N: [2112]
    K: [7168]
  - M: [1167]
    N: [24576]
    K: [1536]
  - M: [1107]
    N: [5120]
    K: [13824]
  - M: [2581]
    N: [8192]
    K: [3072]
  - M: [207]
    N: [14336]
    K: [4096]
  options: {scaling: block}
  variants:
    tma_wgmma:
    - accumulation: [fp32]
    floor_bulk:
    - stages: [3]
    floor_vector:
    - block_size: [1024]
  kernels: {}
  callables: {}
  peers:
    cublaslt:
    - accumulation: [fp32]
    deepgemm: [null]
  modes: [serial]
  cache: cold
  compare: []
  breakdown: false
  l2_multiple: 3
  budget_s: 0.8
- name: waves_777
  operation: gemm_fp8
  shapes:
  - M: [777]
    N: [2304, 2560, 3072, 3840, 4736, 4992, 5632, 6400, 7168]
    K: [8192]
  options: {scaling: block}
  variants:
    floor_bulk:
    - stages: [3]
      cache_hint: [evict_first, none]
    floor_vector:
    - block_size: [1024]
      cache_hint: [evict_first, none]
    tma_wgmma:
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [data_parallel]
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [split_k]
      splits: [2, 3, 4]
    - tile_m: [128]
      tile_n: [128]
      cluster: [1x1]
      schedule: [stream_k]
      stream_waves: [0, 1]
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial]
  cache: cold
  compare: [schedule]
  breakdown: false
  l2_multiple: 3
  budget_s: 0.6
