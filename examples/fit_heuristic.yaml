# snakemake --cores 8 --configfile examples/fit_heuristic.yaml && ridgepoint fit
# The sweep that the GEMMs' heuristic is fitted to. It has no shape of model_layers.yaml, which
# therefore puts the result to the test.
budget_s: 1
x-floors: &floors
  floor_bulk: {stages: 3}
  floor_vector: {block_size: 1024}
x-sweeps:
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
      tma_wgmma: [{}, *shares, *widths, *heights, *streams, *splits]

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
        - {}
        - {<<: *shares, consumers: cooperative}
        - {<<: *widths, tile_n: [32, 48, 80, 96, 112, 256]}
        - {<<: *heights, tile_m: [32, 64, 128], consumers: cooperative}
        - {consumers: ping_pong, tile_m: [64, 128], cluster: [1x1, 1x2, 2x1]}
        - *streams
        - *splits

  - name: fit_w4
    operation: gemm_w4
    shapes:
      - {M: [1, 32, 200], N: 12288, K: 4096}
      - {M: [8, 64, 128], N: 4096, K: 11008}
      - {M: [16, 48], N: 3072, K: 3072}
      - {M: [4, 96], N: 1536, K: 8960}
    peers: []
    modes: serial
    cache: resident
    variants:
      <<: *floors
      tma_wgmma:
        - {}
        - {<<: *widths, tile_n: [32, 48, 64, 96, 112, 128]}
        - {<<: *heights, tile_m: [16, 32, 64, 96]}
        - {schedule: [data_parallel, stream_k], tile_m: [auto, 64, 96], tile_n: 128, cluster: [1x2, 2x1]}
        - *streams
        - *splits
