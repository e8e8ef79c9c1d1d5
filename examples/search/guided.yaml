# snakemake --cores 8 --configfile examples/search/guided.yaml
# Two spaces, each searched with a tenth of its points. The second needs Triton.
experiments:
  - name: sgemm
    operation: gemm
    options: {dtype: fp32, layout: nn}
    shapes: 1536x1536x1024
    modes: serial
    search: {strategy: guided, trials: 57}
    variants: []
    peers: [cublas]
    kernels:
      tiled:
        source: examples/search/sgemm.cu
        kernel: sgemm<tile_m, tile_n, tile_k, patch_m, patch_n, pad>
        parameters:
          tile_m: [32, 64, 96, 128]
          tile_n: [32, 64, 96, 128]
          tile_k: [8, 16, 32]
          patch_m: [2, 4, 8]
          patch_n: [2, 4, 8]
          pad: [0, 4]
        where: 64 <= tile_m // patch_m * tile_n // patch_n <= 512
        grid: ceil_div(N, tile_n), ceil_div(M, tile_m)
        block: tile_m // patch_m * tile_n // patch_n
        arguments: x, w, y, M, N, K

  - name: triton_matmul
    operation: gemm
    shapes: 1536x2816x2048
    modes: serial
    search: {strategy: guided, trials: 61}
    variants: []
    peers: [cublas]
    callables:
      tiled:
        function: examples/search/matmul.py:matmul
        kind: own
        on_cpu: true
        requires: batch == 1
        parameters:
          tile_m: [64, 128, 256]
          tile_n: [32, 64, 128, 256]
          tile_k: [32, 64, 128]
          group: [1, 4, 16]
          warps: [4, 8]
          stages: [2, 3, 4, 5]
        where:
          - (tile_m + tile_n) * tile_k * stages <= 110000
          - tile_m * tile_n <= 4096 * warps
