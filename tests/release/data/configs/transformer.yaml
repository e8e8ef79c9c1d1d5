# snakemake --cores 1 --configfile examples/transformer.yaml
# Every way to choose a transformer's GEMMs.
experiments:
  - name: transformer_searched
    operation: gemm
    shapes:
      transformer: {batch: 8, sequence: 512, heads: 16, head_size: 64}
    modes: [serial, sustained]
    variants: [tma_wgmma]
    peers:
      cublas:
      cublas_autotune:
      cublaslt:
      cublaslt_search: {seconds: 10}

  # Do the old algorithm ids of cublasGemmEx still do anything?
  - name: old_ids
    operation: gemm
    shapes: 4096x1024x1024
    modes: serial
    variants: [tma_wgmma]
    peers: [cublas, cublas_old_ids]
    compare: id
