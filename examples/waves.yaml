# snakemake --cores 8 --configfile examples/waves.yaml
# Each schedule as the number of tiles crosses whole waves. With 128x128 tiles and M=512, an H100's
# 132 multiprocessors hold one wave at N=4224.
experiments:
  - name: waves
    operation: gemm_fp8
    options: {scaling: block}
    shapes: {M: 512, N: [2048, 3072, 4096, 4352, 5120, 6656, 8448, 8704, 10240, 12544, 12800], K: 8192}
    peers: cublaslt
    modes: serial
    compare: schedule
    variants:
      floor_bulk: {stages: 3, cache_hint: [evict_first, none]}
      floor_vector: {block_size: 1024, cache_hint: [evict_first, none]}
      tma_wgmma:
        - {tile_m: 128, tile_n: 128, cluster: 1x1, schedule: data_parallel}
        - {tile_m: 128, tile_n: 128, cluster: 1x1, schedule: split_k, splits: [2, 3, 4]}
        - {tile_m: 128, tile_n: 128, cluster: 1x1, schedule: stream_k, stream_waves: [0, 1]}
