device: auto
seed: 0
label: first
timeout_s: 300.0
budget_s: 4.0
experiments:
- name: skinny_fp8
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  options: {scaling: tensor}
  kernels: {}
  callables: {}
  peers:
    cublaslt: [null]
  modes: [serial, chained]
  cache: resident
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
  l2_multiple: 3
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
  l2_multiple: 3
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: resident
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
  kernels: {}
  callables: {}
  modes: [serial]
  cache: cold
  compare: []
  l2_multiple: 3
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
  l2_multiple: 3
  budget_s: 2.0
