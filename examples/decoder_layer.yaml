# snakemake --cores 8 --configfile examples/decoder_layer.yaml
# A whole layer of Llama 3 8B in a decode step. The peers need PyTorch and cuDNN's frontend.
budget_s: 1
experiments:
  - name: layer_fp8
    operation: decoder_layer
    shapes: &llama_3_8b
      - {B: [1, 16, 64], S: 512, H: 4096, I: 14336, Hq: 32, Hkv: 8, D: 128}
      - {B: 16, S: 2048, H: 4096, I: 14336, Hq: 32, Hkv: 8, D: 128}
    modes: chained
    cache: resident
    breakdown: true
    variants: [fp8_chain]
    peers: [cublaslt, deepgemm]

  - name: layer_w4
    operation: decoder_layer
    shapes: *llama_3_8b
    options: {format: w4}
    modes: chained
    cache: resident
    breakdown: true
    variants: [w4_chain]
    peers: [humming]
