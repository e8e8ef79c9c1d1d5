device: auto
seed: 0
label: first
timeout_s: 60.0
budget_s: 10.0
experiments:
- name: skinny_fp8
  operation: gemm_fp8
  shapes:
  - M: [16, 32, 64]
    N: [14336]
    K: [4096]
  options: {scaling: tensor}
  peers: [cublaslt]
  modes: [serial, chained]
  compare: []
  l2_multiple: 3
