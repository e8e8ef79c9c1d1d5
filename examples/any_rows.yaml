# snakemake --cores 8 --configfile examples/any_rows.yaml
# The heuristic alone, on layers of real models. Each M was drawn from 100 to 3,000 after the fit.
budget_s: 0.8
x-floors: &floors
  floor_bulk: {stages: 3}
  floor_vector: {block_size: 1024}
experiments:
  - name: any_rows
    operation: gemm_fp8
    shapes: &drawn
      - 1525x6144x4096
      - 852x4096x14336
      - 2473x10240x8192
      - 1163x8192x8192
      - 720x18944x3584
      - 2359x3584x18944
      - 1616x5120x5120
      - 1683x7168x2048
      - 2859x3072x9216
      - 403x27648x5120
      - 1493x4096x4096
      - 1439x2112x7168
      - 1167x24576x1536
      - 1107x5120x13824
      - 2581x8192x3072
      - 207x14336x4096
    modes: serial
    peers: {cublaslt: {accumulation: fp32}}
    variants: {<<: *floors, tma_wgmma: {accumulation: fp32}}

  - name: any_rows_fast
    operation: gemm_fp8
    shapes: *drawn
    modes: serial
    peers: {cublaslt: {accumulation: fast}}
    variants: {<<: *floors, tma_wgmma: {accumulation: fast}}

  # cuBLASLt takes block scales only where M is a multiple of 4, so install DeepGEMM for this one.
  - name: any_rows_block_scaled
    operation: gemm_fp8
    options: {scaling: block}
    shapes: *drawn
    modes: serial
    peers: {cublaslt: {accumulation: fp32}, deepgemm: }
    variants: {<<: *floors, tma_wgmma: {accumulation: fp32}}
