# snakemake --cores 8 --configfile examples/wide_sweep.yaml
# The tuned kernel's main tunables in all combinations, and a compiler flag swept like a parameter.
budget_s: 30
experiments:
  - name: wide_fp8
    operation: gemm_fp8
    shapes: {M: [1, 8, 16, 32, 64, 128], N: 14336, K: 4096}
    variants:
      shared_tiles: {tile_k: [32, 64, 128], nvcc_flags: ["", --use_fast_math]}
      tma_wgmma:
        weights: [row_major, packed]
        stages: [3, 4, 5, 6, 8, 11]
        tile_n: [112, 128]
        cache_hint: [none, evict_first]
        release_steps: [0, 4, 32]
