# snakemake --cores 16 --configfile examples/full.yaml
# The default experiments, and every scaling and schedule of the FP8 GEMM against all peers.
# Install the optional peers first: see kernels/gemm_fp8/README.md and kernels/cross_entropy/README.md.
experiments:
  - name: skinny_fp8
    operation: gemm_fp8
    shapes: &decode {M: [16, 32, 64], N: 14336, K: 4096}
    peers: [cublaslt, cutlass]
    modes: [serial, chained, activated]
    cache: resident

  - name: skinny_fp8_cold # The same, with nothing in L2.
    operation: gemm_fp8
    shapes: *decode
    cache: cold
    peers: [cublaslt, cutlass]
    variants: [tma_wgmma]

  - name: block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes:
      - *decode
      - &down {M: [16, 64], N: 4096, K: 14336}
      - &qkv {M: 16, N: 6144, K: 4096}
      - &square {M: 64, N: 4096, K: 4096}
    peers: &peers [cublaslt, deepgemm, cutlass]
    cache: resident
    variants: &low
      floor_vector: {block_size: 1024, cache_hint: &hints [evict_first, none]}
      floor_bulk: {stages: [2, 3, 6], cache_hint: *hints}
      tma_wgmma:
        - {weights: &layouts [row_major, packed], in_flight: [auto, 3, 6]}
        - {weights: *layouts, schedule: data_parallel, cluster: [1x1, 1x2], tile_n: [32, 64, 112, 128]}
        - {weights: *layouts, splits: 2, exchange: cluster, tile_n: [64, 96, 128]}
        - {weights: *layouts, splits: 2, exchange: cluster, tile_n: 64, in_flight: 6, head_start: 3, stages: [auto, 6, 7]}
        - {weights: *layouts, splits: 3, exchange: cluster, tile_n: [112, 128], in_flight: [auto, 3]}
        - {weights: *layouts, schedule: stream_k, tile_n: 128, cluster: 1x1}

  - name: block_scaled_tall
    operation: gemm_fp8
    options: {scaling: block}
    shapes: &tall_shapes
      - {M: 128, N: 1024, K: 16384}
      - {M: 512, N: 4608, K: 8192}
      - {M: 4096, N: 4096, K: 4096}
    peers: *peers
    modes: serial
    variants: &tall
      floor_vector: {block_size: 1024, cache_hint: *hints}
      floor_bulk: {stages: 3, cache_hint: *hints}
      tma_wgmma:
        - {weights: *layouts, cache_hint: [auto, none]}
        - {schedule: data_parallel, tile_m: 128, tile_n: [128, 144, 192], cluster: [1x1, 1x2, 2x1]}
        - {weights: *layouts, schedule: data_parallel, tile_m: 256, cluster: [1x2, 2x1]}
        - {schedule: stream_k, tile_m: 128, tile_n: 128}
        - {weights: *layouts, splits: [5, 6, 8], tile_m: 128, tile_n: [64, 96], exchange: cluster}

  - {name: tensor_scaled, operation: gemm_fp8, shapes: [*down, *qkv, *square], peers: *peers, cache: resident, variants: *low}

  - {name: tensor_scaled_tall, operation: gemm_fp8, shapes: *tall_shapes, peers: *peers, modes: serial, variants: *tall}

  - name: fast_accumulation
    operation: gemm_fp8
    shapes: [512x4608x8192, 4096x4096x4096]
    peers: [cublaslt, cutlass]
    modes: serial
    variants:
      tma_wgmma:
        - {accumulation: fast}
        - {accumulation: fast, schedule: data_parallel, tile_m: 128, tile_n: [144, 160, 192, 256], cluster: [1x1, 1x2, 2x1]}

  # The next two leave every choice to the heuristic, on shapes that it was not fitted to.
  - name: many_rows
    operation: gemm_fp8
    shapes: &many_rows [1500x8192x4096, 3000x5120x5120, 8192x4096x7168]
    peers: [cublaslt, cutlass]
    modes: serial
    variants:
      tma_wgmma: {accumulation: fast}

  - name: many_rows_block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes: *many_rows
    peers: *peers
    modes: serial
    variants:
      tma_wgmma: {stages: auto}

  # What do padded copies cost? Each second shape is the next that needs none.
  - name: any_width
    operation: gemm_fp8
    shapes: [16x5120x13653, 16x5120x13664, 16x13653x5120, 16x13664x5120]
    peers: []
    modes: serial
    cache: resident
    variants:
      tma_wgmma: {weights: *layouts}

  - name: skinny_bf16
    operation: gemm
    options: {dtype: bf16}
    shapes: [16x14336x4096, 64x4096x14336, 16x6144x4096]
    modes: serial
    cache: resident
    variants:
      tma_wgmma: {weights: *layouts, in_flight: [auto, 6]}

  - name: transformer
    operation: gemm
    shapes:
      transformer: {batch: 8, sequence: 512, heads: 16, head_size: 64}
    modes: serial
    variants: [tma_wgmma]

  - {name: old_ids, operation: gemm, shapes: 4096x1024x1024, modes: serial, variants: [tma_wgmma], peers: [cublas, cublas_old_ids], compare: id}

  - name: searched
    operation: gemm
    shapes: &large 4096x4096x1024
    modes: serial
    variants: [tma_wgmma]
    peers: [cublas, cublaslt, cublaslt_search]

  - name: sustained
    operation: gemm
    shapes: *large
    modes: sustained
    variants:
      floor_vector: {block_size: 1024, cache_hint: *hints}
      floor_bulk: {stages: 3, cache_hint: *hints}
      tma_wgmma: {stages: auto}
    peers: [cublas, cublaslt]

  - name: cross_entropy_backward
    operation: cross_entropy_backward
    shapes: {B: 8, T: 1024, V: 50257}
    modes: serial # A call takes milliseconds, so overlap gains nothing.

  - name: cross_entropy
    operation: cross_entropy
    shapes: {B: 8, T: 1024, V: [50257, 50304, 128256]}
    options: {dtype: bf16}
    modes: serial

  - name: lora_fp32
    operation: lora
    shapes: {M: 128, N: 64, K: 256, R: 32}
    options: {dtype: fp32, layout: nn}
    modes: serial

  - name: lora_decode
    operation: lora
    shapes:
      - {M: [16, 64], N: 4096, K: 4096, R: 16}
      - {M: 16, N: 14336, K: 4096, R: 16}
    modes: serial
    cache: resident
    variants: # One with no map takes its default sweep.
      naive: {block_m: 16, block_n: 16}
      separate:
      fused_fma: {tile_m: auto}
      fused_wgmma:

  - name: lora_rank_64
    operation: lora
    shapes: {M: 64, N: 4096, K: 4096, R: 64}
    modes: serial
    cache: resident
    variants: [fused_wgmma]

  - name: lora_large
    operation: lora
    shapes: {M: 4096, N: 4096, K: 4096, R: 16}
    modes: serial
    variants:
      fused_wgmma:
        - {weights: [row_major, packed]}
        - {tile_m: 128, tile_n: [128, 256], schedule: data_parallel, cluster: [1x1, 1x2, 2x1]}

  - name: memset
    operation: gemm_fp8
    options: {scaling: block}
    shapes: {M: 64, N: 4096, K: 14336}
    peers: cublaslt
    cache: resident
    compare: counters
    variants:
      tma_wgmma: {schedule: stream_k, tile_m: 64, tile_n: 128, counters: [self_resetting, memset]}

  - name: split_factor
    operation: gemm_fp8
    options: {scaling: block}
    shapes: {M: 64, N: 2048, K: 16384}
    peers: cublaslt
    modes: serial
    cache: resident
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

  - name: fp8_output
    operation: gemm_fp8
    options: {w_dtype: e5m2, out_dtype: e4m3}
    shapes: {M: 64, N: 14336, K: 4096}
    peers: cublaslt
    cache: resident
    variants:
      tma_wgmma: {weights: *layouts, stages: [auto, 4], tile_n: [auto, 128]}
