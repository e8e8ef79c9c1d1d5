# snakemake --cores 16 --configfile examples/full.yaml
# Every scaling and schedule against all peers.
# Install both optional peers first: see docs/gemm_fp8.md.
budget_s: 3
experiments:
  - name: skinny_fp8 # The default experiment.
    operation: gemm_fp8
    shapes: &decode {M: [16, 32, 64], N: 14336, K: 4096}
    peers: &peers [cublaslt, deepgemm, cutlass]
    modes: [serial, chained, activated]

  - name: skinny_fp8_cold # The same, with nothing left in L2.
    operation: gemm_fp8
    shapes: *decode
    l2_multiple: 64
    peers: cublaslt
    variants:
      floor_bulk: {stages: [2, 3, 4], cache_hint: &hints [none, evict_first]}
      floor_vector: {block_size: 1024, cache_hint: *hints}
      tma_wgmma:
        weights: &layouts [row_major, packed]
        in_flight: [4, 5, 8]
        tile_n: [112, 128]
        cache_hint: *hints

  - name: block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes:
      - *decode
      - &down {M: [16, 64], N: 4096, K: 14336}
      - &qkv {M: 16, N: 6144, K: 4096}
      - &square {M: 64, N: 4096, K: 4096}
      - &deep {M: 128, N: 1024, K: 16384}
      - &ragged_wave {M: 512, N: 4608, K: 8192}
      - &large {M: 4096, N: 4096, K: 4096}
    peers: *peers
    variants: &schedules
      floor_vector: {block_size: 1024}
      tma_wgmma:
        - {weights: *layouts}
        - {weights: *layouts, schedule: data_parallel, cluster: [1x1, 1x2], tile_n: [auto, 128], stages: [auto, 4]}
        - {weights: *layouts, schedule: data_parallel, cluster: 1x1, tile_n: [32, 48]}
        - {weights: *layouts, splits: [2, 3, 4, 8], tile_n: [64, 128], stages: [auto, 4]}
        - {weights: *layouts, splits: [4, 8], tile_n: 128, exchange: [cluster, workspace]}
        - {weights: *layouts, schedule: [data_parallel, stream_k], tile_m: [128, 256], cluster: [1x2, 2x1]}

  - name: tensor_scaled
    operation: gemm_fp8
    shapes: [*down, *qkv, *square, *deep, *ragged_wave, *large]
    peers: *peers
    variants: *schedules

  - name: fp8_output
    operation: gemm_fp8
    options: {w_dtype: e5m2, out_dtype: e4m3}
    shapes: {M: 64, N: 14336, K: 4096}
    variants:
      tma_wgmma: {weights: *layouts, stages: [auto, 4], tile_n: [auto, 128]}

  - name: split_factor
    operation: gemm_fp8
    options: {scaling: block}
    shapes: {M: 64, N: 2048, K: 16384}
    peers: cublaslt
    modes: serial
    compare: [exchange, reduction]
    variants:
      tma_wgmma:
        tile_m: 64
        tile_n: 128
        cluster: 1x1
        schedule: split_k
        splits: [1, 2, 3, 4, 6, 8, 12, 16]
        exchange: [cluster, workspace]
        reduction: [deterministic, atomic]

  - name: memset
    operation: gemm_fp8
    options: {scaling: block}
    shapes: {M: 64, N: 4096, K: 14336}
    peers: cublaslt
    compare: counters
    variants:
      tma_wgmma: {schedule: stream_k, tile_m: 64, tile_n: 128, counters: [self_resetting, memset]}
