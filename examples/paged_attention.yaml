# snakemake --cores 8 --configfile examples/paged_attention.yaml
# Decode attention, with q and the page table in L2 as in a model. The peers need PyTorch.
budget_s: 2
experiments:
  - name: attention_bf16
    operation: paged_attention
    shapes: &llama_3_8b
      - {B: 1, S: [512, 8192], Hq: 32, Hkv: 8, D: 128}
      - {B: [16, 64], S: [512, 2048], Hq: 32, Hkv: 8, D: 128}
      - {B: 16, S: 2048, Hq: 32, Hkv: 8, D: 128, lengths: ragged}
    cache: resident
    variants: [split_tokens, single_launch]

  - name: attention_e4m3
    operation: paged_attention
    shapes: *llama_3_8b
    options: {cache_dtype: e4m3}
    cache: resident
    variants: [split_tokens, single_launch]

  # Other models' heads and other lengths, with nothing swept.
  - name: attention_untuned
    operation: paged_attention
    shapes:
      - {B: 7, S: 1500, Hq: 28, Hkv: 4, D: 128} # Qwen2.5 7B
      - {B: 100, S: 200, Hq: 14, Hkv: 2, D: 64} # Qwen2.5 0.5B
      - {B: 4, S: 4000, Hq: 64, Hkv: 4, D: 128} # Qwen3 235B
      - {B: 24, S: 1000, Hq: 32, Hkv: 8, D: 64} # Llama 3.2 1B
      - {B: 2, S: 20000, Hq: 8, Hkv: 1, D: 128} # An eighth of Llama 3 70B
      - {B: 32, S: 700, Hq: 32, Hkv: 32, D: 128} # Llama 2 7B
      - {B: 8, S: 3000, Hq: 16, Hkv: 8, D: 256} # Gemma 2 9B
    modes: serial
    cache: resident
    variants:
      single_launch: {warps: auto}
