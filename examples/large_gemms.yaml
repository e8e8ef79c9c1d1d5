# snakemake --cores 8 --configfile examples/large_gemms.yaml
# The opt-ins for large shapes against the defaults: stores by TMA, ping-pong, fast accumulation and
# further widths. Each is a series of its own.
budget_s: 3
experiments:
  - name: large_fp16
    operation: gemm
    shapes:
      transformer: {batch: 8, sequence: 512, heads: 16, head_size: 64}
    peers: [cublas, cublaslt]
    modes: serial
    compare: [store, consumers]
    variants:
      tma_wgmma:
        - {store: [direct, tma, tma_halves]}
        - &tall
          schedule: data_parallel
          tile_m: 128
          tile_n: [128, 192, 256]
          cluster: [1x1, 2x1]
          store: [direct, tma, tma_halves]
        - &turns
          consumers: ping_pong
          tile_n: [64, 128, 192]
          cluster: [1x1, 2x1]
          store: [direct, tma_halves]

  - name: large_fp8
    operation: gemm_fp8
    shapes: [4096x4096x4096, 512x4608x8192, 1500x14336x4096]
    modes: serial
    compare: [store, consumers]
    variants:
      tma_wgmma:
        - {store: [direct, tma, tma_halves], accumulation: [fp32, fast]}
        - {<<: *tall, accumulation: fast, tile_n: [160, 192, 208, 224, 256]}
        - {<<: *turns, accumulation: fast}

  - name: large_block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes: [4096x4096x4096, 1024x18944x3584]
    modes: serial
    compare: store
    variants:
      tma_wgmma: {tile_n: [auto, 128, 160, 192], store: [direct, tma, tma_halves]}

  # What do padded copies cost? The second shape is the next that needs none.
  - name: any_width
    operation: gemm_fp8
    shapes: [16x5120x13653, 16x5120x13664, 16x13653x5120, 16x13664x5120]
    modes: serial
    cache: resident
    variants:
      tma_wgmma: {weights: [row_major, packed]}
