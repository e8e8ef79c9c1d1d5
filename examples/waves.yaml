# snakemake --cores 8 --configfile examples/waves.yaml
# Each schedule as the number of tiles crosses whole waves. With 128x128 tiles and M=512, an H100's
# 132 multiprocessors hold one wave at N=4224.
experiments:
  - &waves
    name: waves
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

  # Seven rows of tiles, the last of them nearly empty. The waves are fullest at N=2304, 4736 and 7168.
  - <<: *waves
    name: waves_777
    shapes: {M: 777, N: [2304, 2560, 3072, 3840, 4736, 4992, 5632, 6400, 7168], K: 8192}
