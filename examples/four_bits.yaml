# snakemake --cores 8 --configfile examples/four_bits.yaml
# The skinny GEMM on 4-bit weights, with x and y in L2 as in a model. The peers are optional.
budget_s: 2
experiments:
  - name: skinny_w4
    operation: gemm_w4
    shapes: &skinny
      - {M: [1, 16, 32, 64], N: 14336, K: 4096}
      - {M: [1, 16, 32, 64], N: 4096, K: 14336}
    cache: resident
    variants: [mma_sync, tma_wgmma]

  - name: fp8_for_scale
    operation: gemm_fp8
    shapes: *skinny
    cache: resident
    variants:
      tma_wgmma: {weights: packed}
    peers: []

  # The heuristic alone, on layers of Qwen2.5 7B and Llama 3 70B.
  - name: untuned_w4
    operation: gemm_w4
    shapes:
      - {M: [4, 48], N: 4608, K: 3584}
      - {M: [8, 128], N: 3584, K: 3584}
      - {M: [2, 96], N: 37888, K: 3584}
      - {M: [24, 256], N: 3584, K: 18944}
      - {M: [1, 160], N: 10240, K: 8192}
      - {M: [12, 64], N: 8192, K: 8192}
      - {M: [16, 256], N: 57344, K: 8192}
      - {M: [32, 192], N: 8192, K: 28672}
    cache: resident
    variants:
      tma_wgmma: {stages: auto}
