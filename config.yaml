# yaml-language-server: $schema=docs/config.schema.json
# What `snakemake --cores 1` runs. docs/config.md lists every key.

device: auto # auto, cpu, or a CUDA device index
seed: 0
label: first # Results are kept by content. Change the label to measure the same things again.
budget_s: 4 # Seconds of sampling in each race. Raise it if leaders are flagged `imprecise`.

experiments:
  # One decode step of an LLM's MLP: a few rows against a 59 MB weight.
  - name: skinny_fp8
    operation: gemm_fp8
    shapes: {M: [16, 32, 64], N: 14336, K: 4096} # A product, or a list of such maps.
    options: {scaling: tensor}
    peers: [cublaslt]
    modes: [serial, chained] # Also: warm, flushed.
    cache: resident # x and y are in L2, as in a model. The default is `cold`.
    # With no `variants`, all of them run, each with its default sweep. To choose:
    # variants:
    #   naive: {block_size: [128, 256], nvcc_flags: ["", --use_fast_math]}
    #   tma_wgmma: {weights: [row_major, packed], stages: [3, 4, 6, 8]}

  # The 15 GEMMs of a transformer layer in training: what does choosing the algorithm gain?
  - name: transformer
    operation: gemm
    shapes:
      transformer: {batch: 8, sequence: 512, heads: 16, head_size: 64}
    modes: serial # `sustained` settles the clocks first, and gives joules.
    variants: [tma_wgmma]
    # peers: [cublas, cublaslt, cublaslt_search, cublas_old_ids] # The last two only on request.

  # A decode step's attention, at Llama 3 8B's heads.
  - name: attention
    operation: paged_attention
    shapes:
      - {B: 16, S: 512, Hq: 32, Hkv: 8, D: 128}
      - {B: 16, S: 512, Hq: 32, Hkv: 8, D: 128, cache_dtype: e4m3}
    cache: resident

  # The gradient of a language model's loss, from its probabilities: 12 bytes an element.
  - name: cross_entropy_backward
    operation: cross_entropy_backward
    shapes: {B: 8, T: 1024, V: 50257}
    modes: serial # A call takes milliseconds, so overlap gains nothing.

  # Loss and gradient in one kernel. GPT-2's vocabulary as it is and padded, and Llama 3's.
  - name: cross_entropy
    operation: cross_entropy
    shapes: {B: 8, T: 1024, V: [50257, 50304, 128256]}
    options: {dtype: bf16}
    modes: serial

  # LoRA so small that its launches are most of its time.
  - name: lora_fp32
    operation: lora
    shapes: {M: 128, N: 64, K: 256, R: 32}
    options: {dtype: fp32, layout: nn}
    modes: serial

  # LoRA in a decode step.
  - name: lora_decode
    operation: lora
    shapes:
      - {M: [16, 64], N: 4096, K: 4096, R: 16}
      - {M: 16, N: 14336, K: 4096, R: 16}
    modes: serial
    cache: resident
    variants: # One with no map takes its default sweep.
      naive: {block_m: 16, block_n: 16}
      separate:
      fused_fma: {tile_m: auto}
      fused_wgmma:

  - name: lora_rank_64
    operation: lora
    shapes: {M: 64, N: 4096, K: 4096, R: 64}
    modes: serial
    cache: resident
    variants: [fused_wgmma]

  # LoRA in training, where the other variants would take seconds.
  - name: lora_large
    operation: lora
    shapes: {M: 4096, N: 4096, K: 4096, R: 16}
    modes: serial
    variants:
      fused_wgmma:
        - {weights: [row_major, packed]}
        - {tile_m: 128, tile_n: [128, 256], schedule: data_parallel, cluster: [1x1, 1x2, 2x1]}
