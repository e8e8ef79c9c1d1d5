# snakemake --cores 8 --configfile examples/in_a_model.yaml
# What a PyTorch model calls around the GEMMs: quantising, and the loss with its projection.
timeout_s: 300 # The FP64 reference of the larger loss has half a billion results.
budget_s: 4
experiments:
  - name: quantise
    operation: quantise_fp8
    shapes:
      - {M: [16, 8192], K: 4096, scaling: tensor}
      - {M: [16, 8192], K: [4096, 14336], scaling: row}
      - {M: [16, 8192], K: 4096, scaling: block}
      - {M: 14336, K: 4096, scaling: block, operand: w}
    modes: serial

  - name: linear_cross_entropy
    operation: linear_cross_entropy
    shapes: [8192x768x50257, 8192x4096x128256]
    modes: serial
    variants:
      whole:
      chunked: {chunk_tokens: [0, 1024, 4096]}
