# snakemake --cores 1 record --configfile examples/recorded.yaml
# The run behind docs/results.md.
experiments:
  - name: skinny_fp8 # The default experiment.
    operation: gemm_fp8
    shapes: &decode {M: [16, 32, 64], N: 14336, K: 4096}

  - name: skinny_fp8_cold # The same, with nothing left in L2.
    operation: gemm_fp8
    shapes: *decode
    l2_multiple: 64
    variants:
      floor_bulk: {stages: [2, 3, 4], cache_hint: &hints [none, evict_first]}
      floor_vector: {block_size: 1024, cache_hint: *hints}
      tma_wgmma:
        weights: [row_major, packed]
        in_flight: [4, 5, 8]
        tile_n: [112, 128]
        cache_hint: *hints
