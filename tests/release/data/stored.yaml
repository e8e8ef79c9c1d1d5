# The config of results.tar.gz. The first release ran it on an H100 with the labels first and
# second, and then only its `check` target with the label third.
budget_s: 1
experiments:
  - name: small
    operation: gemm_fp8
    shapes: 16x1024x4096
    variants:
      floor_vector: {block_size: 1024}
      floor_bulk: {stages: 3}
      tma_wgmma:
        - {weights: [row_major, packed]}
        - {schedule: stream_k, reduction: [deterministic, atomic]}
    peers: {cublaslt: {accumulation: fp32}}
