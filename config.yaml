# What `snakemake --cores 1` runs. docs/config.md lists every key, variant and tunable.

device: auto # auto, cpu, or a CUDA device index
seed: 0
label: first # Results are kept by content. Change the label to measure the same things again.

experiments:
  # One decode step of an LLM's MLP: a few rows against a 59 MB weight.
  - name: skinny_fp8
    operation: gemm_fp8
    shapes: {M: [16, 32, 64], N: 14336, K: 4096} # A product, or a list of such maps.
    options: {scaling: tensor}
    peers: [cublaslt]
    modes: [serial, chained] # Also: warm, flushed.
    # With no `variants`, all of them run, each with its default sweep. To choose:
    # variants:
    #   naive: {block_size: [128, 256], nvcc_flags: ["", --use_fast_math]}
    #   tma_wgmma: {weights: [row_major, packed], stages: [3, 4, 6, 8]}
