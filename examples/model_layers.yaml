# snakemake --cores 8 --configfile examples/model_layers.yaml
# How good is the heuristic on the layers of real models? The series "schedule auto" is the heuristic
# alone; the others are the best of a sweep over each schedule.
experiments:
  - name: model_layers
    operation: gemm_fp8
    options: {scaling: block}
    shapes:
      - {M: [1, 24, 96, 384], N: 10240, K: 8192} # Llama 3 70B: QKV
      - {M: [4, 48, 192, 768], N: 8192, K: 28672} # Llama 3 70B: down
      - {M: [8, 40, 160, 1024], N: 18944, K: 3584} # Qwen2.5 7B: up
      - {M: [12, 56, 256, 640], N: 3584, K: 18944} # Qwen2.5 7B: down
      - {M: [4, 32, 128, 512], N: 5120, K: 5120} # Qwen2.5 32B: attention output
      - {M: [8, 64, 320, 1024], N: 2112, K: 7168} # DeepSeek-V3: latent projections
      - {M: [2, 20, 80, 448], N: 24576, K: 1536} # DeepSeek-V3: query up-projection
      - {M: [16, 72, 224, 896], N: 7168, K: 2048} # DeepSeek-V3: an expert's down
    peers: [cublaslt, deepgemm, cutlass]
    modes: serial
    cache: resident
    compare: schedule
    variants:
      floor_bulk: {stages: 3, cache_hint: [evict_first, none]}
      floor_vector: {block_size: 1024, cache_hint: [evict_first, none]}
      tma_wgmma:
        - {schedule: auto}
        - {schedule: data_parallel, cluster: [1x1, 1x2, 2x1], tile_n: [auto, 128]}
        - {schedule: data_parallel, tile_m: [64, 128, 256], cluster: 1x1}
        - {schedule: data_parallel, tile_n: [64, 96, 160], cluster: 1x1}
        - {schedule: stream_k, stream_waves: [0, 1], tile_n: [auto, 128]}
        - {schedule: split_k, splits: [2, 3, 4, 6], tile_n: [auto, 64, 128]}
