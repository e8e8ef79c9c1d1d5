# snakemake --cores 8 --configfile examples/fit_heuristic.yaml && ridgepoint fit
# The sweep that the GEMMs' heuristic is fitted to. It has no shape of model_layers.yaml, which
# therefore puts the result to the test. The races against cuBLAS tell `calls` where to take ours.
budget_s: 0.5
x-floors: &floors
  floor_bulk: {stages: 3}
  floor_vector: {block_size: 1024}
x-sweeps:
  - &auto {schedule: auto}
  - &shares {schedule: data_parallel, cluster: [1x1, 1x2, 2x1], tile_n: [auto, 64, 128, 192]}
  - &widths {schedule: data_parallel, cluster: 1x1, tile_n: [32, 48, 80, 96, 112, 144, 160, 256]}
  - &heights {schedule: data_parallel, cluster: 1x1, tile_m: [32, 64, 128, 256]}
  - &streams {schedule: stream_k, stream_waves: [0, 1], tile_n: [auto, 128]}
  - &splits {splits: [2, 3, 4, 6], exchange: [cluster, workspace], tile_n: [64, 112, 128]}
  # The wide and tall tiles that waste few rows, and fill their waves to two thirds or more.
  - &large
    schedule: data_parallel
    consumers: cooperative
    tile_m: [56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144, 152, 160, 168, 176, 192, 200, 216, 232, 248]
    tile_n: [128, 192, 256]
    cluster: [1x1, 1x2, 2x1]
    where:
      - M > 64 and (tile_m == 128 or M > (tile_m - 8) * ceil_div(M, tile_m))
      - 3 * M * N > 2 * 132 * tile_m * tile_n * ceil_div(ceil_div(M, tile_m) * ceil_div(N, tile_n), 132)
  - &tall {schedule: data_parallel, consumers: cooperative, tile_m: 128, tile_n: [64, 96, 128, 144, 160, 192, 256], cluster: [1x1, 1x2, 2x1]}
  - &tall_cuts {schedule: [split_k, stream_k], tile_m: 128, tile_n: [128, 192], cluster: [1x1, 1x2], stream_waves: [0, 1]}
experiments:
  - name: fit_fp8
    operation: gemm_fp8
    options: {scaling: block}
    shapes:
      - {M: [8, 64, 200, 1500], N: 14336, K: 4096}
      - {M: [16, 100, 400, 777], N: 4096, K: 14336}
      - {M: [1, 48, 300, 2048], N: 6144, K: 4096}
      - {M: [24, 128, 512], N: 1024, K: 16384}
      - {M: [32, 144, 600, 4096], N: 3072, K: 3072}
      - {M: [4, 80, 700], N: 6656, K: 19968}
      - {M: [12, 250, 1200], N: 11008, K: 2560}
    peers: {cublaslt: {accumulation: fp32}}
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma: [*auto, *shares, *widths, *heights, *streams, *splits, *large]

  - name: fit_bf16
    operation: gemm
    options: {dtype: bf16}
    shapes:
      - {M: [1, 8, 32, 128, 512, 2048], N: 12288, K: 4096}
      - {M: [2, 16, 64, 256, 1024], N: 4096, K: 11008}
      - {M: [1, 4, 24, 96, 384, 4096], N: 3072, K: 3072}
      - {M: [3, 12, 48, 192, 8192], N: 2304, K: 768}
      - {M: [6, 40, 160, 768], N: 1536, K: 8960}
    peers: [cublas]
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma:
        - *auto
        - {<<: *shares, consumers: cooperative}
        - {<<: *widths, tile_n: [32, 48, 80, 96, 112, 256]}
        - {<<: *heights, tile_m: [32, 64, 128], consumers: cooperative}
        - {consumers: ping_pong, tile_m: [64, 128], cluster: [1x1, 1x2, 2x1]}
        - *streams
        - *splits
        - *large

  - name: fit_many_rows
    operation: gemm_fp8
    shapes:
      - {M: 1200, N: 11008, K: 2560, scaling: block}
      - {M: 4000, N: 6656, K: 4992, scaling: block}
      - &odd {M: [180, 830, 2300], N: 4608, K: 7680}
      - &short {M: [430, 1111], N: 13824, K: 2048}
      - &deep {M: [610, 1700], N: 2560, K: 10240}
      - &huge {M: [140, 2700], N: 16384, K: 5120}
      - {<<: *odd, scaling: block}
      - {<<: *short, scaling: block}
      - {<<: *deep, scaling: block}
    peers: {cublaslt: {accumulation: [fp32, fast]}}
    modes: serial
    variants:
      <<: *floors
      tma_wgmma:
        - {accumulation: &both [fp32, fast]}
        - {<<: *large, accumulation: *both}
        - {<<: *tall, accumulation: *both}
        - {<<: *tall_cuts, accumulation: *both}
        - {schedule: data_parallel, tile_m: 256, cluster: [1x1, 1x2, 2x1]}
        - {accumulation: fast, consumers: ping_pong, tile_m: [64, 128], cluster: [1x1, 1x2, 2x1]}

  - name: fit_w4_few_rows
    operation: gemm_w4
    shapes:
      - {M: [1, 32], N: 12288, K: 4096}
      - {M: 8, N: 4096, K: 11008}
      - {M: 16, N: 3072, K: 3072}
      - {M: 4, N: 1536, K: 8960}
      - {M: [2, 24], N: 9216, K: 7168}
      - {M: [1, 20], N: 22016, K: 4096}
      - {M: 12, N: 5120, K: 13824}
      - {M: 3, N: 49152, K: 5120}
    peers: []
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma:
        - *auto
        - {<<: *widths, tile_n: [48, 64, 96, 112, 128], blocks_per_sm: [1, 2]}
        - {<<: *streams, tile_n: 128, cluster: 1x1, blocks_per_sm: [1, 2]}
        - {<<: *splits, splits: [2, 3, 4, 6, 8], blocks_per_sm: [1, 2]}

  - name: fit_w4_many_rows
    operation: gemm_w4
    shapes:
      - {M: 200, N: 12288, K: 4096}
      - {M: [64, 128], N: 4096, K: 11008}
      - {M: 96, N: 1536, K: 8960}
      - {M: [72, 150, 512], N: 9216, K: 7168}
      - {M: [48, 256], N: 22016, K: 4096}
      - {M: 240, N: 5120, K: 13824}
    peers: []
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma:
        - *auto
        - {schedule: data_parallel, tile_m: &w4_heights [64, 80, 96, 128, 160], tile_n: 128, cluster: [1x1, 1x2, 2x1]}
        - {schedule: stream_k, stream_waves: [0, 1], tile_m: *w4_heights, tile_n: 128, cluster: [1x1, 1x2]}
        - {<<: *splits, splits: [2, 3, 4], tile_m: *w4_heights, tile_n: 128, cluster: 1x1}
