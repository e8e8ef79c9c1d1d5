# snakemake --cores 8 --configfile examples/fit_heuristic.yaml && ridgepoint fit
# The sweep that the GEMMs' heuristic is fitted to. It has no shape of model_layers.yaml, which
# therefore puts the result to the test.
budget_s: 1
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
    peers: []
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma: [*auto, *shares, *widths, *heights, *streams, *splits]

  # The races against cuBLAS also tell `calls.gemm` where to take our kernel.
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

  - name: fit_many_rows
    operation: gemm_fp8
    options: {scaling: block}
    shapes: &many [1200x11008x2560, 2048x6144x4096, 4096x3072x3072, 777x4096x14336, 6000x6656x4992, 2500x14336x4096]
    peers: []
    modes: serial
    variants:
      <<: *floors
      tma_wgmma:
        - *auto
        - &tall {schedule: data_parallel, tile_m: 128, tile_n: [128, 144, 160, 192], cluster: [1x1, 1x2, 2x1]}
        - {<<: *tall, tile_m: 256, tile_n: 128}
        - *streams

  - name: fit_fast
    operation: gemm_fp8
    shapes: *many
    peers: []
    modes: serial
    variants:
      <<: *floors
      tma_wgmma:
        - {accumulation: fast}
        - {<<: *tall, accumulation: fast, consumers: cooperative, tile_n: [128, 144, 160, 192, 256]}
        - {accumulation: fast, consumers: ping_pong, tile_m: 128, cluster: [1x1, 1x2, 2x1]}
        - {<<: *streams, accumulation: fast}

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
