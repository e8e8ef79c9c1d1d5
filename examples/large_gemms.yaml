# snakemake --cores 8 --configfile examples/large_gemms.yaml
# The choices for large shapes against each other: how a tile is stored, ping-pong, fast accumulation
# and further widths.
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
        - {}
        - &tall
          schedule: data_parallel
          consumers: cooperative
          tile_m: 128
          tile_n: [128, 192, 256]
          cluster: [1x1, 2x1]
          store: [direct, tma]
        - {consumers: ping_pong, tile_m: [64, 128], cluster: [1x1, 2x1], store: [direct, tma]}

  - name: large_fp8
    operation: gemm_fp8
    shapes: [4096x4096x4096, 512x4608x8192, 1500x14336x4096]
    modes: serial
    variants:
      tma_wgmma:
        - {accumulation: [fp32, fast], group_m: [8, 1]}
        - {<<: *tall, accumulation: fast, tile_n: [160, 192, 208, 224, 256]}

  - name: large_block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes: [4096x4096x4096, 1024x18944x3584]
    modes: serial
    compare: store
    variants:
      tma_wgmma: {tile_n: [auto, 128, 160, 192], store: [direct, tma]}
