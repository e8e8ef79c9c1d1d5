import pytest

torch = pytest.importorskip("torch")
rp = pytest.importorskip("ridgepoint.torch")


def caches(device, pages):
    k, v = torch.randn(2, pages, 16, 2, 64, device=device, dtype=torch.bfloat16)
    return k, v, torch.randperm(pages, device=device, dtype=torch.int32).view(2, -1)


def by_pytorch(q, k, v, table, lengths):
    keys, values = (each[table].flatten(1, 2).transpose(1, 2).float() for each in (k, v))
    ends = lengths[:, None] - torch.arange(q.shape[1] - 1, -1, -1, device=q.device)
    is_seen = torch.arange(keys.shape[2], device=q.device) < ends[:, None, :, None]
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q.transpose(1, 2).float(), keys, values, is_seen, enable_gqa=True).transpose(1, 2)


@pytest.mark.slow
def test_it_agrees_with_pytorch_eagerly_and_compiled(device):
    given = (*caches(device, 6), torch.tensor([48, 7], device=device, dtype=torch.int32))
    compiled = torch.compile(rp.paged_attention, fullgraph=True, backend="aot_eager")
    for queries, heads in ((1, 8), (2, 4), (1, 8)):  # Equally many rows must not share a plan.
        q = torch.randn(2, queries, heads, 64, device=device, dtype=torch.bfloat16)
        found = rp.paged_attention(q, *given)
        torch.testing.assert_close(found.float(), by_pytorch(q, *given), atol=0.02, rtol=0)
        assert torch.equal(compiled(q, *given), found)


@pytest.mark.gpu
def test_one_graph_serves_any_lengths_and_gives_the_same_bits_each_time():
    given = (*caches("cuda", 1024), lengths := torch.ones(2, device="cuda", dtype=torch.int32))
    q = torch.randn(2, 1, 8, 64, device="cuda", dtype=torch.bfloat16)
    rp.paged_attention(q, *given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ys = [rp.paged_attention(q, *given) for _ in range(20)]
    for pair in ([8192, 8192], [1, 5000], [333, 17]):
        lengths.copy_(torch.tensor(pair))
        graph.replay()
        torch.testing.assert_close(ys[0].float(), by_pytorch(q, *given), atol=0.02, rtol=0)
        assert all(torch.equal(y, ys[0]) for y in ys)
