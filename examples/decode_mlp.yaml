# snakemake --cores 8 --configfile examples/decode_mlp.yaml
# The MLP of a decode step, with x in L2 as in a model. The peers need PyTorch.
budget_s: 4
experiments:
  - name: llama_3_8b
    operation: mlp_fp8
    shapes:
      - {M: [16, 32, 64], H: 4096, I: 14336, scaling: tensor}
      - {M: [16, 32, 64], H: 4096, I: 14336, scaling: block}
    cache: resident
    variants: [separate, chain, fused_chain]

  # An engine adds the residual in its next norm. Here it costs DeepGEMM no launch either.
  - name: no_residual
    operation: mlp_fp8
    shapes:
      - {M: [16, 64], H: 4096, I: 14336, scaling: tensor}
      - {M: [1, 16, 64], H: 4096, I: 14336, scaling: block} # As `convert` runs it.
    options: {has_residual: false}
    cache: resident
    variants:
      chain: {weights: [row_major, packed]}

  # With nothing swept but the layout. `{model: config.json, M: [16, 64]}` would give the sizes too.
  - name: untuned
    operation: mlp_fp8
    shapes:
      - {M: [16, 64], H: 3584, I: 18944} # Qwen2.5 7B
      - {M: [16, 64], H: 8192, I: 28672} # Llama 3 70B
      - {M: [16, 64], H: 5120, I: 13824} # Qwen2.5 14B
    cache: resident
    variants:
      chain: {weights: [row_major, packed]}

  # The attention's projections, as `convert` runs them.
  - name: row_scales
    operation: gemm_fp8
    shapes: {M: [1, 16, 64], N: [1024, 4096], K: 4096}
    options: {scaling: row}
    cache: resident
    budget_s: 1.5
    variants:
      tma_wgmma:
        - {stages: [auto, 6], head_start: [auto, 8]}
        - {splits: [2, 4, 6, 8], exchange: cluster, tile_n: [32, 64, 96], stages: [auto, 6]}
    peers: [cublaslt]
