import pytest

from ridgepoint import calls


@pytest.mark.gpu
def test_prepared_calls_are_captured_in_pytorchs_graph():
    torch = pytest.importorskip("torch")
    context, like = calls.open_context(), {"device": "cuda", "dtype": torch.bfloat16}
    x, w = (torch.zeros(shape, **like) for shape in ((64, 16384), (256, 16384)))
    y, z = torch.empty(64, 256, **like), torch.empty(64, 16384, **like)
    w.random_(-1, 2)
    steps = [((x, calls.Packed(w), y), {}), ((y, w, z), {"layout": "nn"})]  # Ours, then cuBLAS.
    for arguments, keywords in steps:
        calls.prepare(calls.gemm, context, *arguments, **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for arguments, keywords in steps:
            calls.gemm(context, *arguments, **keywords)
    for column in range(3):
        x.zero_()[:, column] = 1
        graph.replay()
        assert torch.equal(y, x @ w.T) and torch.equal(z, y @ w)
